-- How a key's semaphore is stored. Most keys have one lane and no control. Such a key is nine
-- values in a row, which is quicker than a map to read and write. Any other key is a map.

-- The fields that the nine values hold or imply. A field that is not named here makes a map.
local SHORT_KEY = {
  parked = true, ready = true, running = true, waiting = true, limit = true, answer = true, since = true,
  width = true, listed = true, lanes = true,
}
local SHORT_LANE = { parked = true, held = true, width = true, since = true, ring = true }

local function decode(stored)
  if not stored then return { parked = 0, ready = 0, running = 0, waiting = 0, limit = -1, width = 0, lanes = {} } end
  local parked, ready, running, waiting, limit, answer, since, worker, ring = cmsgpack.unpack(stored)
  if not worker then return parked end -- the first value is the map
  local jobs = parked + ready + running
  local width = limit >= 0 and limit < jobs and limit or jobs
  local lane = { parked = parked, held = ready + running, width = width, since = since or nil, ring = ring or nil }
  return {
    parked = parked, ready = ready, running = running, waiting = waiting, limit = limit, answer = answer or nil,
    since = since or nil, width = width, listed = parked, lanes = { [worker] = lane },
  }
end

local function only_has(record, fields)
  for field in pairs(record) do
    if not fields[field] then return false end
  end
  return true
end

local function encode(key)
  local worker, lane = next(key.lanes)
  if not worker or next(key.lanes, worker) or not (only_has(key, SHORT_KEY) and only_has(lane, SHORT_LANE)) then
    return cmsgpack.pack(key)
  end
  return cmsgpack.pack(key.parked, key.ready, key.running, key.waiting, key.limit, key.answer or false,
    key.since or false, worker, lane.ring or false)
end

return { decode = decode, encode = encode }

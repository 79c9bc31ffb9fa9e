-- Entries: a parked job is the MessagePack array
--   [kind, parked at, recoveries, job id, queue, arguments' start, arguments' length, payload]
-- of which Lua reads the first five. Kind 1 is a job.
--
-- What the job asks for, if anything, follows the array: a MessagePack map, and then the byte MARK.
--   priority    "high" or "low"
--   name        what its duplicates have in common. With `settled`, no newer job can take its place
--   cost        what its start takes from a rate, if that is not 1
--   back_offs   how often it has backed off
local MARK = 0xC1
local NOTHING = {}

-- {parked_at, recoveries, job_id, queue}, or nil if the entry cannot be decoded.
local function header(entry)
  if entry:byte() ~= 0x98 then return nil end
  local ok, _, kind, parked_at, recoveries, job_id, queue = pcall(cmsgpack.unpack_limit, entry, 5, 1)
  if ok and kind == 1 and type(parked_at) == "number" and type(recoveries) == "number"
    and type(job_id) == "string" and type(queue) == "string" then
    return { parked_at = parked_at, recoveries = recoveries, job_id = job_id, queue = queue }
  end
end

local function with(entry, parked_at, recoveries)
  local rest = cmsgpack.unpack_limit(entry, 3, 1)
  return "\152" .. cmsgpack.pack(1, parked_at, recoveries) .. entry:sub(rest + 1)
end

-- The length of the array. cmsgpack cannot read the payload, which is binary, so its size is read here.
local function array_length(entry)
  local before = cmsgpack.unpack_limit(entry, 7, 1)
  local width = ({ [0xC4] = 1, [0xC5] = 2, [0xC6] = 4 })[entry:byte(before + 1)]
  return before + 1 + width + struct.unpack(">I" .. width, entry, before + 2)
end

local function read_asks(entry)
  return (cmsgpack.unpack(entry:sub(array_length(entry) + 1, -2)))
end

-- What the job asks for. The table is not to be changed.
local function asks(entry)
  if entry:byte(-1) ~= MARK then return NOTHING end
  local ok, found = pcall(read_asks, entry) -- a payload may end in that byte too
  return ok and type(found) == "table" and found or NOTHING
end

-- The entry with some of its asks changed; false removes one.
local function with_asks(entry, changes)
  local ok, length = pcall(array_length, entry)
  if not ok then return entry end
  local changed = {}
  for field, value in pairs(asks(entry)) do changed[field] = value end
  for field, value in pairs(changes) do changed[field] = value or nil end
  return entry:sub(1, length) .. (next(changed) and cmsgpack.pack(changed) .. string.char(MARK) or "")
end

return { header = header, with = with, asks = asks, with_asks = with_asks }

-- Questions about jobs. Each costs a page, at most.
local lanes = require("state.lane")
local request = require("store.request")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

local call, base = redis.call, store.base

-- A page of entries ends once it holds this many bytes.
local PAGE_BYTES = 256 * 1024

-- Every lane with a backlog, a page at a time: {cursor, {{lane, parked}, ...}}.
local function backlogs()
  local cursor, page = unpack(call("ZSCAN", base .. "keys", request.cursor, "COUNT", request.count))
  local list = {}
  for i = 1, #page, 2 do
    local key = page[i + 1] ~= "0" and semaphores.open(page[i])
    for name, record in pairs(key and key.lanes or {}) do
      if record.parked > 0 then list[#list + 1] = { lanes.open_at(key, name).id, record.parked } end
    end
  end
  return { cursor, list }
end

-- A lane's entries from a position on, in the order in which they will start. With a `priority`, those
-- of that tier from where a filtered purge has got to. Returns {how many that purge has kept, entries}, and
-- after them {record, position} if the entries are in that chunk instead.
local function entries()
  local backlog, lane, from = require("state.backlog"), lanes.open(request.lane), request.from
  if request.priority then
    local sifted = backlog.sifted(lane, request.priority)
    return { sifted, backlog.page(lane, request.priority, sifted, request.count, PAGE_BYTES) }
  end
  for _, priority in ipairs(backlog.priorities(lane)) do
    local size = backlog.size(lane, priority)
    if from < size then return { 0, backlog.page(lane, priority, from, request.count, PAGE_BYTES) } end
    from = from - size
  end
  return { 0, {} }
end

-- Running jobs, a page at a time: {cursor, {{place, {holder, lane, copy, since}}, ...}}.
local function running()
  local holders = require("state.holder")
  local cursor, page = unpack(call("HSCAN", base .. "running", request.cursor, "COUNT", request.count))
  local list = {}
  for i = 1, #page, 2 do
    local name, record = page[i], cmsgpack.unpack(page[i + 1])
    for at = holders.FIRST_PLACE, #record, 2 do
      local place, lane_id, copy = (at - holders.FIRST_PLACE) / 2, record[at], record[at + 1]
      if lane_id then list[#list + 1] = { place, { name, lane_id, copy, record[holders.SINCE] } } end
    end
  end
  return { cursor, list }
end

-- The records in an `index`, `ready`, `voids`, `strays` or `aside`, with scores above `from` and up to `to`.
local function tickets()
  local found = call("ZRANGE", base .. request.index, request.from + 1, request.to or "+inf", "BYSCORE",
    "LIMIT", 0, request.count, "WITHSCORES")
  local names, list, bytes = {}, {}, 0
  for i = 1, #found, 2 do names[#names + 1] = found[i] end
  if names[1] then store.prefetch("tickets", names) end
  for i, name in ipairs(names) do
    if bytes >= PAGE_BYTES then break end
    local record = require("flow.ticket").read(name) or {}
    record.entry = request.with_entries and require("flow.ticket").entry_of(name, record) or nil
    record.name, record.score = name, tonumber(found[i * 2])
    list[i], bytes = record, bytes + #(record.entry or "")
  end
  return list
end

-- For `semaphores` whose function is to be asked again, a job to ask with: {{id, lane, entry}, ...}.
local function samples()
  local list, bytes = {}, 0
  for _, id in ipairs(request.semaphores) do
    if bytes >= PAGE_BYTES then break end
    local lane_id = require("state.ring").first(semaphores.open(id))
    local entry = lane_id and require("state.backlog").peek(lanes.open(lane_id)) or ""
    list[#list + 1], bytes = { id, lane_id or "", entry }, bytes + #entry
  end
  return list
end

return { backlogs = backlogs, entries = entries, running = running, tickets = tickets, samples = samples }

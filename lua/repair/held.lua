-- Counts the ready and running jobs from their tickets and holders. Those are not indexed by lane, so
-- all are read at once: as many as the window and the fleet's workers allow, however long the backlog.
--
-- Returns {ready, running} by semaphore, and the same by lane. What holds nothing is left out.
local holders = require("state.holder")
local store = require("store.buffer")

local by_semaphore, by_lane = {}, {}

local function add(counts, id, state)
  counts[id] = counts[id] or { ready = 0, running = 0 }
  counts[id][state] = counts[id][state] + 1
end

local function count(lane, state)
  local worker, key = lane:match("^([^\t]*)\t(.*)$")
  add(by_lane, lane, state)
  add(by_semaphore, "g", state)
  add(by_semaphore, "w:" .. (worker or lane), state)
  add(by_semaphore, key and "k:" .. key or "n:" .. lane, state)
end

for _, name in ipairs(redis.call("ZRANGE", store.base .. "ready", 0, -1)) do
  local ticket = require("flow.ticket").live(name)
  if ticket then count(ticket.lane, "ready") end
end
for _, stored in ipairs(redis.call("HVALS", store.base .. "running")) do
  local record = cmsgpack.unpack(stored)
  for at = holders.FIRST_PLACE, #record, 2 do
    if record[at] then count(record[at], "running") end
  end
end

return { by_semaphore = by_semaphore, by_lane = by_lane }

-- Questions about semaphores: their limits, their jobs in numbers, and what stops their lanes.
local flags = require("state.flag")
local group = require("state.group")
local lanes = require("state.lane")
local limits = require("state.limit")
local request = require("store.request")
local room = require("flow.room")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

local function describe_lane(key, name)
  local lane = lanes.open_at(key, name)
  -- A lane that has left its key's ring has got past the reservations there.
  local blocker, why = room.blocker(lane, "drain", lane.record.ring ~= require("state.ring").OF_KEY and 0 or nil)
  return {
    worker = name, parked = lane.record.parked, since = lane.record.since,
    blocker = blocker and blocker.id, why = why, blocker_limit = blocker and blocker.limit,
    blocker_source = blocker and select(2, limits.in_force(blocker)),
  }
end

local function describe(sem)
  local limit, source = limits.in_force(sem)
  local described_flags, described_lanes = {}, {}
  for name, flag in pairs(sem.flags or {}) do
    table.insert(described_flags, {
      source = name, allow = (flags.allowed(flag)), drop = flag.drop,
      ramp_ends = flag.ramp and flag.ramp.from + flag.ramp.over,
    })
  end
  for name in pairs(sem.lanes or {}) do table.insert(described_lanes, describe_lane(sem, name)) end
  return {
    id = sem.id, parked = sem.parked, ready = sem.ready, running = sem.running, width = sem.width,
    limit = limit, source = source, override = sem.override, override_until = sem.override_until,
    rate = limits.rate(sem), rate_set = sem.rate ~= nil, flags = described_flags,
    lanes = described_lanes, since = sem.since, dropped = sem.dropped,
    controls = require("state.controls").list(sem),
  }
end

local function describe_all(ids)
  local list = {}
  for i, id in ipairs(ids) do list[i] = describe(semaphores.open(id)) end
  return list
end

-- The group, and the `semaphores` named in the request.
local function summary()
  local lowest = require("store.sorted").lowest
  local first_ready = group.ready > 0 and lowest("ready")
  return {
    group = describe(group), semaphores = describe_all(request.semaphores),
    aside = group.aside, lost = group.lost, max_queue_depth = require("flow.depth").most(),
    keys = redis.call("ZCARD", store.base .. "keys"), since = group.parked > 0 and lowest("waits") or nil,
    ready_since = first_ready and math.floor(first_ready / 1000) or nil,
  }
end

-- `count` keys by largest backlog, after the first `from`.
local function keys()
  local ids = redis.call("ZRANGE", store.base .. "keys", request.from, request.from + request.count - 1, "REV")
  if ids[1] then store.prefetch("semaphores", ids) end
  return describe_all(ids)
end

return { summary = summary, keys = keys }

-- Questions about semaphores: their limits, their jobs in numbers, and what stops their lanes.
local flags = require("state.flag")
local group = require("state.group")
local lanes = require("state.lane")
local limits = require("state.limit")
local now = require("store.clock").now
local request = require("store.request")
local room = require("flow.room")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

-- Permits have no count of their own, so they are looked for among about this many holders.
local HOLDERS_SEARCHED = 2000

-- A queue is measured only while its depth alone holds a backlog, so a sample is not reported once it
-- has been out of date for this many milliseconds.
local DEPTH_TRUSTED = 4000

-- By semaphore, how many permits are held.
local function count_permits()
  local counts = {}
  local found = group.running > 0
    and redis.call("HSCAN", store.base .. "running", 0, "MATCH", "*/permit.*", "COUNT", HOLDERS_SEARCHED)[2] or {}
  for i = 2, #found, 2 do
    local lane_id = cmsgpack.unpack(found[i])[require("state.holder").FIRST_PLACE]
    local worker, key = lane_id:match("^([^\t]*)\t(.*)$")
    for _, id in ipairs({ "g", "w:" .. (worker or lane_id), key and "k:" .. key or "n:" .. lane_id }) do
      counts[id] = (counts[id] or 0) + 1
    end
  end
  return counts
end

local permits = count_permits()

local function describe_rates(sem)
  local rates, list = require("state.rate"), {}
  for position, rate in ipairs(rates.all(sem)) do
    local tokens, until_full = rates.tokens_at(sem, position, rate)
    local wait = tokens < 1 and math.ceil(until_full - (rate.burst - 1) * rate.period / rate.count) or nil
    list[position] = { rate = rate, tokens = tokens, wait = wait }
  end
  return list
end

-- Every limit that it has beneath a pause, each {limit, source}.
local function bounds(sem)
  local layers, limit, source = sem.layers or {}, limits.own(sem)
  if layers.refresh then limit, source = layers.refresh.limit, "refresh" end
  if layers.limit then limit, source = layers.limit.limit, "override" end
  local list = { { limit = limit, source = source } }
  for name, flag in pairs(sem.flags or {}) do
    local percent = flags.allowed(flag)
    if percent then table.insert(list, { limit = flags.limit_for(sem, percent), source = "flag", flag = name }) end
  end
  if sem.health and sem.health.limit then table.insert(list, { limit = sem.health.limit, source = "health" }) end
  return list
end

local function describe_lane(key, name)
  local lane = lanes.open_at(key, name)
  local backlog, record = require("state.backlog"), lane.record
  -- A lane that has left its key's ring has got past the reservations there.
  local blocker, why = room.blocker(lane, "drain", record.ring ~= require("state.ring").OF_KEY and 0 or nil)
  return {
    worker = name, parked = record.parked, since = record.since, weight = limits.weight(lane),
    high = backlog.size(lane, "high"), low = backlog.size(lane, "low"), waiters = #(record.waiters or {}),
    trouble = record.stalled and select(2, require("state.spread").is_stalled(record)),
    blocker = blocker and blocker.id, why = why, blocker_limit = blocker and blocker.limit,
    blocker_source = blocker and select(2, limits.in_force(blocker)),
  }
end

local function describe(sem)
  local limit, source = limits.in_force(sem)
  local rule, described_flags, described_lanes = limits.rule(sem), {}, {}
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
    rates = describe_rates(sem), rate_set = sem.rate ~= nil, flags = described_flags,
    lanes = described_lanes, since = sem.since, dropped = sem.dropped,
    controls = require("state.controls").list(sem), hold_until = sem.hold_until, permits = permits[sem.id] or 0,
    weight = limits.key_weight(sem) or rule.weight, unique = rule.unique ~= nil,
    inner = {
      known = store.get("semaphores", sem.id) ~= false, bounds = bounds(sem),
      keyless = rule.keyless or sem.level == "worker" and not sem.rule and sem.parked + sem.ready + sem.running > 0,
      put_by = sem.ready + (sem.extra_cost or 0),
      queue_room = sem.credit and sem.credit_until + DEPTH_TRUSTED > now and sem.credit or nil,
    },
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
    aside = group.aside, lost = group.lost, calls = group.calls, max_queue_depth = require("flow.depth").most(),
    keys = redis.call("ZCARD", store.base .. "keys"), since = group.parked > 0 and lowest("waits") or nil,
    ready_since = first_ready and math.floor(first_ready / 1000) or nil, window_full = group.window_full,
    first_lease_ends = group.running > 0 and lowest("leases") or nil,
  }
end

-- `count` keys by largest backlog, after the first `from`.
local function keys()
  local ids = redis.call("ZRANGE", store.base .. "keys", request.from, request.from + request.count - 1, "REV")
  if ids[1] then store.prefetch("semaphores", ids) end
  return describe_all(ids)
end

return { summary = summary, keys = keys }

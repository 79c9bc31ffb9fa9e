-- Questions about limits: their sizes, their jobs in numbers, and what stops their lanes.
local controls = require("limits.controls")
local depth = require("scheduler.depth")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local lines = require("scheduler.line")
local now = require("redis.clock").now
local rates = require("limits.rates")
local records = require("backlog.record")
local room = require("scheduler.room")
local seen = require("admin.seen")
local set = require("admin.set")
local share = require("scheduler.share")
local sorted = require("redis.sorted")
local store = require("redis.store")
local versions = require("admin.versions")

-- Permits have no count of their own, so they are looked for among about this many leases.
local LEASES_SEARCHED = 2000
-- A queue is measured only while its depth alone holds a backlog, so an older sample is not reported.
local DEPTH_TRUSTED = 5000
-- Holds have no count of their own either, so they are looked for among this many of the largest backlogs.
local KEYS_SEARCHED = 100
-- A page of limits ends with the one that brings it to this many lanes.
local PAGE_LANES = 150

local whole = limits.whole

-- By limit, how many permits are held.
local function count_permits()
  local counts = {}
  local found = whole.running > 0
    and redis.call("ZSCAN", store.base .. "running", 0, "MATCH", "#permit*", "COUNT", LEASES_SEARCHED)[2] or {}
  for i = 1, #found, 2 do
    local permit = records.open(found[i]:match("^[^\t]*"))
    for _, limit in ipairs(permit and lanes.open(permit.lane).limits or {}) do
      counts[limit] = (counts[limit] or 0) + 1
    end
  end
  return counts
end

local permits = count_permits()

local function describe_rate(limit, rate)
  local set_rates, in_period, of_burst = limit.extra.rates or {}, rates.left(limit, rate)
  local wait = rates.wait_for({ extra = limit.extra, ready = 0, reserved = 0 }, rate, {})
  return {
    rate = rate, is_set = rate == set_rates[1] or rate == set_rates[2],
    left = math.min(in_period, of_burst), spent = rate.count - in_period,
    reserved = rate.jobs and limit.ready or limit.reserved, wait = wait > 0 and math.ceil(wait) or nil,
  }
end

-- Every size that a limit has beneath a pause or a hold, each {limit, source, flag}.
local function bounds(limit, top)
  local own, source = limits.own(limit)
  local fixed = top.limit or top.refresh
  if fixed then source = top.limit and "override" or "refresh" end
  local list = { { limit = fixed and fixed.limit or own, source = source } }
  for _, control in pairs(top) do
    local cap, by = controls.cap_of(control, limit, own)
    if cap then list[#list + 1] = { limit = cap, source = by, flag = control.source } end
  end
  if limit.rule.ordered or limit.extra.trips then
    list[#list + 1] = { limit = 1, source = limit.rule.ordered and "ordered" or "breaker" }
  end
  return list
end

-- The narrowest limit that stops a lane's next job, why, and whether it only keeps its room for another lane.
local function blocker(lane)
  for _, limit in ipairs(lane.limits) do
    local why = room.lack(limit, lane.extra, lane.turn)
    if limit == lane.worker and not why and depth.most() and not depth.allows(limit) then why = "queue_depth" end
    if why then return limit, why, why ~= "queue_depth" and not limits.lack(limit, lane.extra) end
  end
  if room.is_window_full() then return whole, "window" end
  -- A job that fits still waits behind a larger one that is first in its line.
  local first = lane.line and lines.first(lane.line)
  for _, limit in ipairs(first and first ~= lane and { lane.line, whole } or {}) do
    local why = limits.lack(limit, first.extra)
    if why then return limit, why, true end
  end
end

local function describe_lane(lane)
  local tiers, by, why, is_kept = lane.extra.tiers or {}, blocker(lane)
  local described = { id = lane.id, parked = lane.parked, since = lane.since, weight = share.weight(lane) }
  for kind, tier in pairs(tiers) do
    described[kind] = tier.listed + (tier.sorted or 0)
    described.trouble = described.trouble or tier.packed and not tier.head and tier.trouble or nil
  end
  described.joins = not lane.line and lane.extra.joins or nil
  described.slots, described.cost = lane.extra.slots, lane.extra.cost
  described.blocker = by and not described.joins
    and { id = by.id, cause = why, limit = by.size, source = select(2, limits.in_force(by)), is_kept = is_kept } or nil
  return described
end

-- Whether a version of a rule is in force, or some live process makes its jobs' keys by it.
local function applies(version)
  return version.in_force or versions.is_live(version)
end

-- Whether no live process gives a worker's jobs a key. Without a rule, it is known only once it has jobs.
local function is_keyless(worker)
  if not worker.rule.declared then return worker.parked + worker.ready + worker.running > 0 end
  local function has_keys(version) return applies(version) and version.settings.key end
  local known = versions.read(worker.id)
  return known[1] ~= nil and not versions.find(known, has_keys)
end

local function is_ordered(limit)
  return (limit.is_key and limit.rule or limits.rule_of("k:", "k")).ordered or false
end

local function describe(limit)
  local extra = limit.extra
  local described = {
    id = limit.id, parked = limit.parked, ready = limit.ready, running = limit.running, used = limit.used,
    aside = extra.aside, width = limit.width, limit = limit.size, source = select(2, limits.in_force(limit)),
    fixed = extra.fixed, hold = extra.hold, failures = extra.failures, tripped = extra.trips ~= nil,
    dropped = extra.dropped, permits = permits[limit], weight = share.key_weight(limit) or limit.rule.weight,
    unique = limit.rule.unique ~= nil, controls = set.describe(limit), rates = {}, lanes = {},
    debounce = limit.rule.unique and limit.rule.unique.debounce, ordered = is_ordered(limit),
    known = store.get("semaphores", limit.id) ~= false, keyless = limit.id:byte() == 119 and is_keyless(limit),
    bounds = bounds(limit, controls.topmost(extra.controlled and controls.read(limit.id) or {})),
    version = seen.version(limit), max_wait = limit.rule.max_wait,
    queue_room = extra.sample and extra.sample.most == depth.most() and extra.sample.at + DEPTH_TRUSTED > now
      and extra.sample.credit or nil,
  }
  for i, rate in ipairs(limit.rates or {}) do described.rates[i] = describe_rate(limit, rate) end
  for i, lane in ipairs(limit.is_key and lanes.of(limit) or {}) do described.lanes[i] = describe_lane(lane) end
  return described
end

-- A page of the `limits` with these ids, from the first on.
local function of_limits(request)
  local list, lanes_listed = {}, 0
  for i, id in ipairs(request.limits) do
    if lanes_listed >= PAGE_LANES then break end
    list[i] = describe(limits.open(id))
    lanes_listed = lanes_listed + #list[i].lanes
  end
  return list
end

-- How many keys are {held, tripped, stopped}. Opening their limits would cost several times as much.
local function count_holds()
  local held, tripped, stopped = 0, 0, 0
  local ids = whole.parked > 0 and redis.call("ZRANGE", store.base .. "keys", 0, KEYS_SEARCHED - 1, "REV") or {}
  for _, stored in ipairs(ids[1] and store.prefetch("semaphores", ids) or {}) do
    local extra = stored and select(11, cmsgpack.unpack(stored)) or {}
    if extra.trips then tripped = tripped + 1 end
    if extra.hold and not extra.hold.ends then
      stopped = stopped + 1
    elseif extra.hold and extra.hold.ends > now then
      held = held + 1
    end
  end
  return { held, tripped, stopped }
end

-- The names of the further keys that these workers' jobs get, or that the group's rule limits.
local function further_keys(workers)
  local found, names = {}, {}
  local function add(name)
    if name and not found[name] then found[name], names[#names + 1] = true, name end
  end
  for kind in pairs(group.rule.keys or {}) do add(kind:match("^k%.(.*)")) end
  for _, id in ipairs(workers) do
    for _, version in ipairs(versions.read(id)) do
      for setting in pairs(applies(version) and version.settings or {}) do add(setting:match("^per%.(.*)%.key$")) end
    end
  end
  table.sort(names)
  return names
end

-- The group, and the `limits` with these ids.
local function summary(request)
  local first_ready = whole.ready > 0 and select(2, sorted.first("ready"))
  return {
    group = describe(whole), limits = of_limits(request), lost = group.extra.lost, calls = group.calls,
    keys = group.keys, further_keys = further_keys(request.limits), holds = count_holds(), runner = group.runner,
    max_queue_depth = depth.most(), window_full = room.is_window_full(),
    since = whole.parked > 0 and select(2, sorted.first("waits")) or nil,
    ready_since = first_ready and math.floor(first_ready / 1000) or nil,
    first_lease_ends = whole.running > 0 and select(2, sorted.first("running")) or nil,
  }
end

-- {how many keys there are, how many of them `keys` lists}.
local function count_keys()
  return { math.max(group.keys, 0), redis.call("ZCARD", store.base .. "keys") }
end

-- A page of all the keys, from a `cursor`: {cursor, {{id, parked, whether `keys` lists it}, ...}}.
local function keys(request)
  local cursor, page = unpack(redis.call("HSCAN", KEYS[1], request.cursor, "MATCH", "[kn]*", "COUNT", request.count))
  local list = {}
  for i = 1, #page, 2 do
    local _, _, parked = cmsgpack.unpack_limit(page[i + 1], 2)
    list[#list + 1] = { page[i], parked, parked > 0 or store.get("controls", page[i]) ~= false }
  end
  return { cursor, list }
end

-- A page of the keys that have controls, from a `cursor`: {cursor, ids}.
local function controlled_keys(request)
  return { controls.keys(request.cursor, request.count) }
end

-- The versions of the rules of these `limits`: {{id, versions}, ...}, where each is {settings, sets, in_force}.
local function rules(request)
  local list = {}
  for _, id in ipairs(request.limits) do
    local known = {}
    for _, version in ipairs(versions.read(id)) do
      local described = { settings = {}, sets = {}, in_force = version.in_force or false }
      for name, value in pairs(version.settings or {}) do table.insert(described.settings, { name, value }) end
      for its_set in pairs(version.by or {}) do table.insert(described.sets, its_set) end
      if version.rule then known[#known + 1] = described end
    end
    list[#list + 1] = { id, known }
  end
  return list
end

return {
  limits = of_limits, summary = summary, count_keys = count_keys, keys = keys, controlled_keys = controlled_keys,
  rules = rules,
}

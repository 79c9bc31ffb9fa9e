-- What was set on a limit, and what it had spent of its rates.
local now = require("redis.clock").now
local rules = require("convert.rules")
local spending = require("limits.spending")

-- As in `limits.rates`.
local LONGEST_DEBT = 10

-- By kind, the controls that replace the rule's limit. Format 1's release wrote only the topmost, as `override`. So
-- where that differs from the `layers`, it is the newer.
local function layers_of(record)
  local layers = record.layers or {}
  local top = layers.pause or layers.limit or layers.refresh
  if not record.override then return top and top.ends and top.ends <= now and layers or {} end
  if top and top.limit == record.override and top.ends == record.override_until then return layers end
  local found = { limit = record.override, ends = record.override_until }
  if record.override ~= 0 then return { limit = found } end
  layers.pause = found
  return layers
end

local function add_flag(list, source, flag)
  local ramp, defer = flag.ramp, flag.defer and flag.defer.allow == flag.allow and flag.defer or {}
  if flag.drop then table.insert(list, { kind = "drop", source = source, by = flag.drop_by }) end
  if ramp then
    local from, ends = ramp.from, ramp.from + ramp.over
    table.insert(list, { kind = "ramp", source = source, from = from, ends = ends, allow = ramp.floor, by = ramp.by })
  elseif flag.allow then
    table.insert(list, { kind = "defer", source = source, allow = flag.allow, ends = defer.ends, by = defer.by })
  end
end

-- The controls in an old record, as `limits.controls` keeps them.
local function list_of(record)
  local list, health, rate, depth = {}, record.health, record.rate, record.max_queue_depth
  if health then
    health.kind, health.ends, health.expires = "health", health.expires, nil
    table.insert(list, health)
  end
  if depth then
    local set = record.depth_set or {}
    table.insert(list, { kind = "queue_depth", depth = depth, by = set.depth == depth and set.by or nil })
  end
  for source, flag in pairs(record.flags or {}) do add_flag(list, source, flag) end
  if record.weight then table.insert(list, { kind = "weight", weight = record.weight, by = record.weight_by }) end
  if rate then table.insert(list, { kind = "rate", rate = rules.rate(rate), ends = rate.ends, by = rate.by }) end
  local layers = layers_of(record)
  for _, kind in ipairs({ "refresh", "limit", "pause" }) do
    local layer = layers[kind]
    if layer then table.insert(list, { kind = kind, limit = layer.limit, ends = layer.ends, by = layer.by }) end
  end
  return list
end

-- For each of the `rates` in force, shortest period first, what its bucket lacks and the latest time at which that
-- can have been spent. A bucket says only when it is full again.
local function lacking(record, rates)
  local list = {}
  for position, rate in ipairs(rates) do
    local bucket = position == 1 and record or (record.buckets or {})[position - 1] or {}
    local refilled = math.min(bucket.refilled or 0, now + LONGEST_DEBT * rate.period)
    local interval = rate.period / rate.count
    local amount = math.ceil((refilled - now) / interval - 1e-3)
    local at = math.min(refilled - amount * interval, now)
    if amount > 0 then list[#list + 1] = { rate = rate, amount = amount, at = at } end
  end
  table.sort(list, function(a, b) return a.rate.period < b.rate.period end)
  return list
end

-- A limit's `spent`, or nil. What a rate lacks beyond a shorter one was spent before that one's period.
local function spent_of(record, rates)
  local slices, so_far, latest, lasts = {}, 0, now, 0
  for _, lack in ipairs(lacking(record, rates)) do
    local rate, more = lack.rate, lack.amount - so_far
    if more > 0 then
      -- Only a single job above the count leaves a debt beyond a period.
      local starts = more > rate.count and 1 or more
      table.insert(slices, 1, { at = math.min(lack.at, latest), starts = starts, cost = more })
      so_far, latest = lack.amount, math.min(lack.at, latest, now - rate.period)
    end
    lasts = math.max(lasts, math.ceil(rate.period * math.max(lack.amount / rate.count, 1)))
  end
  if not slices[1] then return nil end
  local stored, starts, cost = spending.NOTHING, 0, 0
  for _, slice in ipairs(slices) do
    starts, cost = starts + slice.starts, cost + slice.cost
    stored = stored .. struct.pack("<ddd", slice.at, starts, cost)
  end
  return { slices = stored, paced = {}, full = 0, last = math.ceil(slices[#slices].at), lasts = lasts }
end

return { list_of = list_of, spent_of = spent_of }

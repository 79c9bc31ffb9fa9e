-- Controls: what operators, flag sources and health signals have set on a limit. They are kept in the hash
-- `controls`, and are read only when they change or one ends. `apply` notes in the limit what they come to.
--
-- A limit's controls are a list. Each is {kind, ends, by}, with what it sets: a `limit`, a `rate`, a `weight`,
-- a `depth`, or a flag's `source` and the percentage that it would `allow`. Where two set the same thing, the
-- later lies over the earlier until it ends. A ramp also has when it began, in `from`. A health signal has the
-- `worst` reading of its period, from 0 for healthy to 2 for failing, and the end of that period in `decide_at`.
local now = require("redis.clock").now
local store = require("redis.store")

-- The percentage that a ramp allows in each of its equal steps.
local RAMP = { 1, 2, 5, 10, 25, 50, 100 }
local DEFAULT_CEILING = 100

local function read(id)
  local stored, list = store.get("controls", id), {}
  for _, control in ipairs(stored and cmsgpack.unpack(stored) or {}) do
    if not (control.ends and control.ends <= now) then list[#list + 1] = control end
  end
  return list
end

local function write(id, list)
  store.put("controls", id, list[1] and cmsgpack.pack(list) or false)
end

-- A page of the ids of the keys that have controls, from a `cursor`, after the next cursor. A key may come twice.
local function keys(cursor, count)
  local hash, ids, page = store.base .. "controls", {}
  if redis.call("EXISTS", hash) == 0 then return "0", ids end
  cursor, page = unpack(redis.call("HSCAN", hash, cursor, "MATCH", "k*", "COUNT", count))
  for i = 1, #page, 2 do ids[#ids + 1] = read(page[i])[1] and page[i] or nil end
  return cursor, ids
end

-- What a control sets. Two with the same subject lie over each other.
local function subject(control)
  local kind = control.kind == "ramp" and "defer" or control.kind
  return kind .. (control.rate and control.rate.jobs and " of jobs" or "")
    .. (control.source and ":" .. control.source or "")
end

-- By subject, the controls that lie on top.
local function topmost(list)
  local top = {}
  for _, control in ipairs(list) do top[subject(control)] = control end
  return top
end

-- The percentage that a defer flag or a ramp allows now, and when a ramp takes its next step.
local function allowed(control)
  if control.kind ~= "ramp" then return control.allow end
  local length = control.ends - control.from
  local step = math.max(0, math.floor((now - control.from) * #RAMP / length)) + 1
  return math.max(RAMP[step], control.allow or 0), control.from + math.ceil(step * length / #RAMP)
end

-- Makes a ramp begin at the lowest percentage that a flag now allows, as if its earlier steps were behind it.
local function begin_ramp(ramp, list)
  for _, control in pairs(topmost(list)) do
    local percent = allowed(control)
    if percent then ramp.allow = math.min(percent, ramp.allow or percent) end
  end
  local skipped = 0
  while ramp.allow and RAMP[skipped + 2] and RAMP[skipped + 2] <= ramp.allow do skipped = skipped + 1 end
  ramp.from = now - math.ceil((ramp.ends - now) * skipped / (#RAMP - skipped))
end

-- What 100% means to a worker's flags and health signal. `own` is the size that its rule gives it.
local function ceiling(worker, own)
  return worker.rule.ceiling or own >= 0 and own or DEFAULT_CEILING
end

-- The size to which a flag or a health signal holds a worker, and which of the two it is; nil for other controls.
local function cap_of(control, worker, own)
  if control.kind == "health" then return control.limit, "health" end
  local percent = allowed(control)
  if not percent or percent == 0 then return percent, "flag" end
  local mapped = worker.rule.mapping and cjson.decode(worker.rule.mapping)[math.ceil(percent)]
  return mapped or math.max(1, math.ceil(percent * ceiling(worker, own) / 100 - 1e-9)), "flag"
end

-- Notes in a limit what its controls come to:
--   fixed       {limit, ends}, if a pause, an operator's limit or a refresh replaces the rule's size
--   cap         {limit, source}, if a flag or a health signal allows no more than that
--   rates, weight, depth, drop
--   review_at   when any of that next changes by itself
local function apply(limit, own)
  local list, extra = read(limit.id), limit.extra
  local top = topmost(list)
  write(limit.id, list)
  local fixed, of_jobs = top.pause or top.limit or top.refresh, top["rate of jobs"]
  extra.fixed = fixed and { limit = fixed.limit, ends = fixed.ends }
  extra.rates = (top.rate or of_jobs) and { (top.rate or of_jobs).rate, top.rate and of_jobs and of_jobs.rate }
  extra.weight, extra.depth = top.weight and top.weight.weight, top.queue_depth and top.queue_depth.depth
  extra.controlled, extra.cap, extra.drop, extra.review_at = list[1] and true, nil, nil, nil
  for _, control in ipairs(list) do
    local changes_at = select(2, allowed(control)) or control.ends
    if changes_at then extra.review_at = math.min(extra.review_at or changes_at, changes_at) end
    local cap, source = cap_of(control, limit, own)
    if top[subject(control)] == control and cap and cap >= 0 and not (extra.cap and extra.cap.limit <= cap) then
      extra.cap = { limit = cap, source = source }
    end
    extra.drop = extra.drop or control.kind == "drop" or nil
  end
end

return {
  read = read, write = write, subject = subject, topmost = topmost, allowed = allowed, begin_ramp = begin_ramp,
  ceiling = ceiling, cap_of = cap_of, apply = apply, keys = keys,
}

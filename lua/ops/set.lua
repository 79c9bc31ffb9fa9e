-- What an operator, a flag source or a refresh sets on a `semaphore`. `setting` is the name of a
-- function below and its arguments. `note` says who sets it, as in `ops.record`, and without
-- a `what` is not entered in the record of changes.
--
-- Each function returns whether it changed anything. One that did not is left out of the record,
-- and the control that stands keeps its author.
-- Returns {changed, before, after}; the last two are lists from `state.controls`.
local controls = require("state.controls")
local flags = require("state.flag")
local group = require("state.group")
local limits = require("state.limit")
local now = require("store.clock").now
local overrides = require("state.override")
local semaphores = require("state.semaphore")

local settings = {}

local function end_of(lasts)
  return lasts and now + lasts
end

-- Whether a control lasts at least until `ends`. No end is for ever.
local function outlasts(control, ends)
  return not control.ends or ends ~= nil and control.ends >= ends
end

local function pause(sem, by, ends)
  local layers = sem.layers or {}
  if layers.pause and outlasts(layers.pause, ends) then return false end
  layers.pause = { limit = 0, ends = ends, by = by }
  overrides.store(sem, layers)
  return true
end

function settings.unpause(sem)
  local layers, before = sem.layers or {}, sem.override
  -- With nothing above it, a refresh to 0 counts as a pause.
  if before == 0 then layers[layers.pause and "pause" or "refresh"] = nil end
  overrides.store(sem, layers)
  return before == 0
end

-- A limit of 0 is a pause, and any other ends one. No limit clears every layer.
function settings.override(sem, by, limit, lasts)
  local layers, ends = sem.layers or {}, end_of(lasts)
  if limit == 0 then return pause(sem, by, ends) end
  if not limit then
    overrides.store(sem, {})
    return next(layers) ~= nil
  end
  if not layers.pause and layers.limit and layers.limit.limit == limit and layers.limit.ends == ends then
    return false
  end
  overrides.store(sem, { limit = { limit = limit, ends = ends, by = by }, refresh = layers.refresh })
  return true
end

local function refresh_constant(sem, by, limit)
  local layers = sem.layers or {}
  if layers.refresh and layers.refresh.limit == limit then return false end
  -- The first release stored a refresh as it stored a limit, with no author.
  if layers.limit and not layers.limit.by and not layers.limit.ends then layers.limit = nil end
  layers.refresh = { limit = limit, by = by }
  overrides.store(sem, layers)
  return true
end

-- The semaphore outlasts every answer that a process may remember from before this.
function settings.refresh(sem, by, limit)
  if not limits.rule(sem).dynamic then return refresh_constant(sem, by, limit) end
  -- One that was made while the rule had a constant would hide this.
  if sem.layers then overrides.store(sem, { pause = sem.layers.pause, limit = sem.layers.limit }) end
  group.generation = math.max(group.generation + 1, now)
  sem.answer, sem.refreshed, sem.generation_set = limit, by, group.generation
  sem.keep_until = now + group.rule.answers_last
  return true
end

function settings.rate(sem, by, rate, lasts)
  local old, ends = sem.rate, end_of(lasts)
  if not rate then
    sem.rate = nil
    return old ~= nil
  end
  if old and old.count == rate.count and old.period == rate.period and old.burst == rate.burst
    and old.ends == ends then return false end
  rate.ends, rate.by, sem.rate = ends, by, rate
  return true
end

function settings.weight(key, by, weight)
  if weight == key.weight then return false end
  key.weight, key.weight_by = weight, weight and by
  if group.ranked then require("flow.share").note(key, -1) end
  return true
end

function settings.max_queue_depth(_, by, depth)
  if depth == group.max_queue_depth then return false end
  group.max_queue_depth, group.depth_set = depth, depth and { depth = depth, by = by }
  for name in pairs(group.workers or {}) do require("flow.depth").forget(semaphores.open("w:" .. name)) end
  return true
end

local function flag_of(worker, source)
  worker.flags = worker.flags or {}
  worker.flags[source] = worker.flags[source] or {}
  return worker.flags[source]
end

-- As with a pause, the same share for a shorter time changes nothing.
function settings.defer(worker, by, source, allow, lasts)
  local flag, ends = flag_of(worker, source), end_of(lasts)
  if not flag.ramp and flag.allow == allow and outlasts(flag.defer or {}, ends) then return false end
  flag.allow, flag.ramp, flag.defer = allow, nil, allow and { allow = allow, ends = ends, by = by }
  return true
end

function settings.ramp(worker, by, source, over)
  local ramp, flag = flags.new_ramp(worker, over), flag_of(worker, source)
  ramp.by, flag.allow, flag.defer, flag.ramp = by, nil, nil, ramp
  return true
end

function settings.drop(worker, by, source, drop)
  local flag = flag_of(worker, source)
  if (flag.drop or false) == drop then return false end
  flag.drop, flag.drop_by = drop or nil, drop and by or nil
  return true
end

return function(op)
  local name, first, second, third = unpack(op.setting, 1, 4)
  local what, who, why = unpack(op.note or {}, 1, 3)
  local sem = name == "max_queue_depth" and group or semaphores.open(op.semaphore)
  local before = controls.list(sem)
  local changed = settings[name](sem, { at = now, who = who, why = why }, first, second, third)
  semaphores.review(sem, true)
  if changed and what then require("ops.record")(op) end
  return { changed = changed, before = before, after = controls.list(sem) }
end

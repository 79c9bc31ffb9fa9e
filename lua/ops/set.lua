-- What an operator, a flag source or a refresh sets on a `semaphore`. `setting` is the name of a
-- function below and its arguments. With a `note`, it is entered in the record of changes.
local group = require("state.group")
local limits = require("state.limit")
local now = require("store.clock").now
local semaphores = require("state.semaphore")

local settings = {}

function settings.override(sem, limit, lasts)
  sem.override, sem.override_until = limit, lasts and now + lasts
end

function settings.unpause(sem)
  if sem.override == 0 then settings.override(sem, nil) end
end

-- The semaphore outlasts every answer that a process may remember from before this.
function settings.refresh(sem, limit)
  if not limits.rule(sem).dynamic then return settings.override(sem, limit) end
  group.generation = math.max(group.generation + 1, now)
  sem.answer, sem.refreshed, sem.generation_set = limit, true, group.generation
  sem.keep_until = now + group.rule.answers_last
end

function settings.rate(sem, rate)
  sem.rate = rate
end

function settings.max_queue_depth(_, depth)
  group.max_queue_depth = depth
  for name in pairs(group.workers or {}) do semaphores.open("w:" .. name) end
end

local function flag_of(worker, source)
  worker.flags = worker.flags or {}
  worker.flags[source] = worker.flags[source] or {}
  return worker.flags[source]
end

function settings.defer(worker, source, allow)
  local flag = flag_of(worker, source)
  flag.allow, flag.ramp = allow, nil
end

function settings.ramp(worker, source, over)
  local flag = flag_of(worker, source)
  flag.allow, flag.ramp = nil, { from = now, over = over }
end

function settings.drop(worker, source, drop)
  flag_of(worker, source).drop = drop or nil
end

return function(op)
  local sem = semaphores.open(op.semaphore)
  local name, first, second = unpack(op.setting, 1, 3)
  settings[name](sem, first, second)
  semaphores.review(sem, true)
  if op.note then require("ops.record")(op) end
  return "done"
end

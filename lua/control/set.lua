-- What an operator, a flag source or a refresh sets.

-- The record of changes keeps this many per group.
local CHANGES_KEPT = 500

local function record(id, what, who, why)
  call("LPUSH", base .. "changes", pack({ at = now, semaphore = id, what = what, who = who, why = why }))
  call("LTRIM", base .. "changes", 0, CHANGES_KEPT - 1)
end

-- {"record", semaphore, what, who, why}
function ops.record(op)
  record(op[2], op[3], op[4], op[5])
  return "done"
end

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
  for name in pairs(group.workers or NO_RULE) do semaphores.review(semaphores.get("w:" .. name)) end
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

-- {"set", semaphore, {setting, value, value}, {what, who, why} or nil}
function ops.set(op)
  local sem, setting, note = semaphores.get(op[2]), op[3], op[4]
  settings[setting[1]](sem, setting[2], setting[3])
  semaphores.review(sem, true)
  if note then record(sem.id, note[1], note[2], note[3]) end
  return "done"
end

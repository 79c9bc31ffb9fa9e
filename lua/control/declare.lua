-- What a deploy says: rules are written at start-up, or when they are missing.

local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then return a == b end
  for field, value in pairs(a) do
    if not same(value, b[field]) then return false end
  end
  for field in pairs(b) do
    if a[field] == nil then return false end
  end
  return true
end

local function set_rule(sem, rule)
  local before, after = sem.rule or NO_RULE, rule or NO_RULE
  if not (same(before.keys, after.keys) and before.max_wait == after.max_wait) then
    group.sweep = "0"
  end
  sem.rule = rule
  semaphores.review(sem, true)
end

-- Keys and workers loaded earlier in this call, or held back by a queue depth, follow the new rule.
local function review_all()
  for name in pairs(group.workers or NO_RULE) do semaphores.get("w:" .. name) end
  for _, sem in pairs(loaded) do semaphores.review(sem, true) end
  group.window_full = nil
  tickets.review_window()
end

-- {"declare", group's rule, workers, only if missing}; a worker is {name, rule, mapping}.
function ops.declare(op)
  local only_missing = op[4]
  if not (only_missing and group.rule) then set_rule(group, op[2]) end
  group.workers, group.lease = group.workers or {}, group.lease or request.lease
  for _, declared in ipairs(op[3]) do
    local name, rule, mapping = declared[1], declared[2], declared[3]
    local worker = semaphores.get("w:" .. name)
    group.workers[name] = true
    if not (only_missing and worker.rule) then
      rule.mapped = mapping and true
      store.put("semaphores", "m:" .. name, mapping and pack(mapping) or false)
      set_rule(worker, rule)
    end
  end
  review_all()
  return "done"
end

-- {"forget", worker}: drops the worker's rule, and with the last of them the group's. A worker
-- without jobs goes altogether, once no void copy of one can come. Returns how many of both remain.
function ops.forget(op)
  local worker = semaphores.get("w:" .. op[2])
  store.put("semaphores", "m:" .. op[2], false)
  set_rule(worker, nil)
  if group.workers then
    group.workers[op[2]] = nil
    if not next(group.workers) then
      group.override, group.override_until, group.rate = nil, nil, nil
      set_rule(group, nil)
    end
  end
  review_all()
  local jobs = worker.parked + worker.ready + worker.running
    + (worker.voided and store.query("ZCARD", "voids") or 0)
  if jobs == 0 then
    worker.forgotten, worker.flags, worker.health, worker.override_until = true, nil, nil, nil
    worker.refilled, worker.sample_at = nil, nil
  end
  return jobs
end

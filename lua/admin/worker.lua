-- A worker comes to a group, leaves it for another, or is forgotten.
local controls = require("limits.controls")
local due = require("limits.due")
local limits = require("limits.limit")
local rules = require("admin.rules")
local set = require("admin.set")
local store = require("redis.store")
local versions = require("admin.versions")

-- Drops a worker's rule, and with the last of them the group's. Returns whether it was the last.
local function drop_rule(worker)
  store.put("versions", worker.id, false)
  rules.set(worker, nil)
  if versions.workers()[1] then return false end
  store.put("versions", "g", false)
  rules.set(limits.whole, nil)
  set.store(limits.whole, {})
  return true
end

local function jobs_of(worker)
  return worker.parked + worker.ready + worker.running + (worker.extra.aside or 0)
end

-- How many jobs a worker still has here, with the void copies that may yet be fetched. Chunks that are yet to be
-- deleted count too, because no loop would look at a group that has gone.
local function remaining(worker, is_last)
  local chores = due.count(due.CHORES)
  local is_all = is_last and limits.whole.parked == 0
  return jobs_of(worker) + (is_all and chores or math.min(worker.extra.voids or 0, chores))
end

-- Drops a `worker`'s rule. If it has no jobs, the worker goes altogether. Returns {remaining}.
local function forget(op)
  local worker = limits.open("w:" .. op.worker)
  local count = remaining(worker, drop_rule(worker))
  if count == 0 then
    set.store(worker, {})
    worker.extra.spent, worker.extra.hold, worker.is_forgotten = nil, nil, not worker.extra.moved
  end
  return { remaining = count }
end

-- How many jobs of a `worker` would lose their order if it left now.
local function ordered_jobs(op)
  return limits.rule_of("k:", "k").ordered and jobs_of(limits.open("w:" .. op.worker)) or 0
end

-- What follows a `worker` to another group: its controls, what it has spent and its hold, and the controls of its keys
-- if it is `alone`. Each is {a limit's id, a row of those three}.
local function belongings(op)
  local found, worker = {}, limits.open("w:" .. op.worker)
  local own, extra = controls.read(worker.id), worker.extra
  if own[1] or extra.spent or extra.hold then found[1] = { worker.id, cmsgpack.pack(own, extra.spent, extra.hold) } end
  for _, id in ipairs(op.alone and redis.call("HKEYS", store.base .. "controls") or {}) do
    local list = id:match("^k") and controls.read(id) or {}
    if list[1] then found[#found + 1] = { id, cmsgpack.pack(list) } end
  end
  return found
end

-- A `worker` is in another group now. Its jobs here drain through the queue, and are admitted there as they are
-- fetched. Returns {left = {controls, remaining}}.
local function leave(op)
  local worker = limits.open("w:" .. op.worker)
  local taken = worker.extra.moved and {} or belongings(op)
  for _, control in ipairs(taken) do set.store(limits.open(control[1]), {}) end
  worker.extra.moved, worker.extra.spent, worker.extra.hold = true, nil, nil
  limits.review(worker)
  local recover = worker.rule.recover
  local count = remaining(worker, drop_rule(worker))
  -- A deploy is when processes die with jobs in their hands.
  if count > 0 and recover then rules.set(worker, { recover = recover }) end
  return { left = { controls = taken, remaining = count } }
end

-- A `worker` comes from another group. Each of its entries has the belongings of one of `limits`.
local function arrive(op)
  limits.open("w:" .. op.worker).extra.moved = nil
  for i, id in ipairs(op.limits) do
    local limit, list = limits.open(id), controls.read(id)
    local top, brought, spent, hold = controls.topmost(list), cmsgpack.unpack(ARGV[op.entry + i - 1])
    for _, control in ipairs(brought) do
      if not top[controls.subject(control)] then list[#list + 1] = control end
    end
    limit.extra.spent, limit.extra.hold = limit.extra.spent or spent, limit.extra.hold or hold
    set.store(limit, list)
  end
  return "done"
end

return { forget = forget, ordered_jobs = ordered_jobs, belongings = belongings, leave = leave, arrive = arrive }

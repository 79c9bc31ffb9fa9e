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

-- How many jobs a worker still has here, with the void copies that may yet be fetched. Chunks that are yet to be
-- deleted count too, because no loop would look at a group that has gone.
local function remaining(worker, is_last)
  local chores = due.count(due.CHORES)
  local jobs = worker.parked + worker.ready + worker.running + (worker.extra.moved and worker.extra.aside or 0)
  return jobs + (is_last and limits.whole.parked == 0 and chores or math.min(worker.extra.voids or 0, chores))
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

-- The controls that follow a `worker` to another group, as {id, stored list}. Those of keys follow if it is `alone`.
local function belongings(op)
  local found, own = {}, "w:" .. op.worker
  local fields = op.alone and redis.call("HKEYS", store.base .. "controls") or { own }
  for _, id in ipairs(fields) do
    local list = (id == own or id:match("^k")) and controls.read(id) or {}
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
  worker.extra.moved, worker.extra.hold = true, nil
  limits.review(worker)
  return { left = { controls = taken, remaining = remaining(worker, drop_rule(worker)) } }
end

-- A `worker` comes from another group. Each of its entries is the stored list of the controls of one of `limits`.
local function arrive(op)
  limits.open("w:" .. op.worker).extra.moved = nil
  for i, id in ipairs(op.limits) do
    local list = controls.read(id)
    local top = controls.topmost(list)
    for _, control in ipairs(cmsgpack.unpack(ARGV[op.entry + i - 1])) do
      if not top[controls.subject(control)] then list[#list + 1] = control end
    end
    set.store(limits.open(id), list)
  end
  return "done"
end

return { forget = forget, belongings = belongings, leave = leave, arrive = arrive }

-- Drops a `worker`'s rule, and with the last of them the group's. A worker without jobs goes
-- altogether, once no void copy of one can come. Returns {remaining = how many of both there are}.
-- Chunks that are yet to be deleted count too, because no loop would look at a group that has gone.
local group = require("state.group")
local rules = require("flow.rule")
local store = require("store.buffer")
local versions = require("state.versions")

local function jobs_of(worker)
  return worker.parked + worker.ready + worker.running
end

-- A later operation of the same call may have given the worker a job or a rule, and it then stays.
local function remove(worker)
  if worker.rule or jobs_of(worker) > 0 then return end
  worker.forgotten = true
  -- These would leave a timer behind.
  worker.flags, worker.health, worker.override_until, worker.rate, worker.refilled = nil, nil, nil, nil, nil
  worker.hold_until = nil
end

return function(op)
  local worker = require("state.semaphore").open("w:" .. op.worker)
  store.put("semaphores", "m:" .. op.worker, false)
  rules.set(worker, nil)
  versions.forget(worker.id)
  if group.workers then
    group.workers[op.worker] = nil
    if not next(group.workers) then
      group.override, group.override_until, group.rate = nil, nil, nil
      rules.set(group, nil)
      versions.forget(group.id)
    end
  end
  rules.apply()
  local remaining = jobs_of(worker) + (worker.voided and redis.call("ZCARD", store.base .. "voids") or 0)
  if group.parked == 0 then remaining = remaining + redis.call("ZCARD", store.base .. "moves") end
  if remaining == 0 then require("flow.report").before_saving(function() remove(worker) end) end
  return { remaining = remaining }
end

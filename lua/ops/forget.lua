-- Drops a `worker`'s rule, and with the last of them the group's. A worker without jobs goes
-- altogether, once no void copy of one can come. Returns {remaining = how many of both there are}.
local group = require("state.group")
local rules = require("flow.rule")
local store = require("store.buffer")

return function(op)
  local worker = require("state.semaphore").open("w:" .. op.worker)
  store.put("semaphores", "m:" .. op.worker, false)
  rules.set(worker, nil)
  if group.workers then
    group.workers[op.worker] = nil
    if not next(group.workers) then
      group.override, group.override_until, group.rate = nil, nil, nil
      rules.set(group, nil)
    end
  end
  rules.apply()
  local remaining = worker.parked + worker.ready + worker.running
    + (worker.voided and redis.call("ZCARD", store.base .. "voids") or 0)
  if remaining == 0 then
    worker.forgotten, worker.flags, worker.health, worker.override_until, worker.refilled = true, nil, nil, nil, nil
  end
  return { remaining = remaining }
end

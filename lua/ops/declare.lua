-- What a deploy says: the `group`'s rule, and its `workers`, each {name, rule, mapping}. With
-- `only_missing`, a rule that is stored stays.
local group = require("state.group")
local request = require("store.request")
local rules = require("flow.rule")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

return function(op)
  if not (op.only_missing and group.rule) then rules.set(group, op.group) end
  group.workers, group.lease = group.workers or {}, group.lease or request.lease
  for _, declared in ipairs(op.workers) do
    local name, rule, mapping = unpack(declared, 1, 3)
    local worker = semaphores.open("w:" .. name)
    group.workers[name] = true
    if not (op.only_missing and worker.rule) then
      rule.mapped = mapping and true
      store.put("semaphores", "m:" .. name, mapping and cmsgpack.pack(mapping) or false)
      rules.set(worker, rule)
    end
  end
  rules.apply()
  return "done"
end

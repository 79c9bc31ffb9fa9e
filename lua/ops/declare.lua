-- What a process says of the rules: the `group`'s rule, and its `workers`, each {name, rule, mapping}.
-- They belong to the rule `set` of that `process`, and `live` is its word from the roster.
local group = require("state.group")
local request = require("store.request")

return function(op)
  local declared = { g = { rule = op.group } }
  group.workers, group.lease = group.workers or {}, group.lease or request.lease
  for _, worker in ipairs(op.workers) do
    local name, rule, mapping = unpack(worker, 1, 3)
    group.workers[name], declared["w:" .. name] = true, { rule = rule, mapping = mapping }
  end
  require("state.versions").hear(op.live)
  require("flow.choose_rules")(declared, op)
  return "done"
end

-- The entry of a `copy` cannot be decoded, or the runner cannot take it, for a `reason` with a `detail`.
return function(op)
  local ticket, name = require("flow.ticket").live(op.copy)
  if ticket then require("flow.aside").add_ticket(name, ticket, op.reason, op.detail) end
  return "done"
end

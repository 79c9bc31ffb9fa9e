-- The job of this `copy` ran without a claim, because its rule chose that for an outage.
local tickets = require("flow.ticket")

return function(op)
  local ticket, name = tickets.find(op.copy)
  if ticket and not ticket.void then tickets.close(name, ticket, op.copy) end
  return "done"
end

-- The job of this `copy` ran without a claim, because its rule chose that for an outage.
local tickets = require("flow.ticket")

return function(op)
  local ticket, name = tickets.find(op.copy)
  if ticket and not ticket.void then
    local newer = tickets.newer_entry(name, ticket)
    tickets.close(name, ticket, op.copy)
    if newer then require("state.backlog").prepend(require("state.lane").open(ticket.lane), newer) end
  end
  return "done"
end

-- Discards the ready job whose ticket is named `copy`, and voids its copies, unless it has started or
-- its id is no longer `job_id`. Returns {jobs = 1, or 0 if it did not, next = "done"}.
local tickets = require("flow.ticket")

return function(op)
  local ticket, name = tickets.live(op.copy)
  local newer = ticket and tickets.newer_entry(name, ticket)
  if not ticket or newer and require("state.entry").header(newer).job_id ~= op.job_id then
    return { jobs = 0, next = "done" }
  end
  tickets.close(name, ticket)
  return { jobs = 1, next = "done" }
end

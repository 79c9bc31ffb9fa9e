-- Takes the job of a `copy` out of those set aside, and voids its copies. With `replay` it parks at
-- the back of its lane, as new. Returns {jobs = 1, or 0 if it was not there, next = "done"}, or
-- {jobs = 0, next = "again"} if the call has moved enough bytes, or the copy `after` is still to be replayed.
local budget = require("flow.budget")
local entries = require("state.entry")
local now = require("store.clock").now
local store = require("store.buffer")
local tickets = require("flow.ticket")

return function(op)
  local earlier = op.replay and op.after and tickets.read(op.after)
  if op.replay and budget.left <= 0 or earlier and earlier.aside then return { jobs = 0, next = "again" } end
  local ticket = tickets.read(op.copy)
  local entry = op.replay and store.get("entries", op.copy)
  budget.spend(0, entry)
  if not (ticket and ticket.aside) or op.replay and not entries.header(entry or "") then
    return { jobs = 0, next = "done" }
  end
  tickets.close(op.copy, ticket)
  if entry then
    entry = entries.with_asks(entries.with(entry, now, 0), { back_offs = false, settled = false })
    require("state.backlog").append(require("state.lane").open(ticket.lane), { entry }, 1, 1)
  end
  return { jobs = 1, next = "done" }
end

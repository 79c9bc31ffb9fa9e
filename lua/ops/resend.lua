-- Sends the unconfirmed ticket of a `copy` again, under a new stamp, at growing intervals.
-- Returns "again" if the call has no budget left for it.
local budget = require("flow.budget")
local now = require("store.clock").now
local store = require("store.buffer")
local tickets = require("flow.ticket")
local voids = require("flow.void")

-- A ticket keeps this many later copies valid; older ones are voided.
local COPIES_KEPT = 8

return function(op)
  local ticket, name = tickets.live(op.copy)
  if not ticket or ticket.confirmed or not require("flow.schedule").can_resume() then return "done" end
  local others, lease = ticket.others or {}, voids.lease()
  if now < ticket.sent + math.min(math.min(lease / 2, 5000) * 2 ^ #others, 2 * lease) then return "done" end
  if budget.left <= 0 then return "again" end
  local entry = store.get("entries", name)
  if not entry then return "done" end
  budget.spend(1, entry)
  local copy = require("flow.copy")(name:match(":(.*)"))
  if #others >= COPIES_KEPT then voids.withdraw(table.remove(others, 1), ticket) end
  others[#others + 1] = copy
  ticket.others, ticket.sent, ticket.front = others, now, nil
  tickets.write(name, ticket)
  tickets.write(copy, { of = name })
  require("flow.outbox").send(copy, name, ticket, entry, false)
  require("flow.report").add("events", { "resent", ticket.lane, copy, "" })
  return "done"
end

-- Takes the jobs of some `copies` out of those set aside, in order, and voids their copies. With
-- `replay` each parks at the back of its lane, as new. Returns {jobs = how many of them were there,
-- next = "done", or "again" if the call has moved enough bytes before the last}.
local budget = require("flow.budget")
local entries = require("state.entry")
local now = require("store.clock").now
local store = require("store.buffer")
local tickets = require("flow.ticket")

-- Returns whether the job was there. One whose entry cannot be read is not replayed.
local function take(copy, replay)
  local ticket = tickets.read(copy)
  if not (ticket and ticket.aside) then return false end
  local entry = replay and store.get("entries", copy)
  if replay and not entries.header(entry or "") then return false end
  tickets.close(copy, ticket)
  if entry then
    budget.spend(0, entry)
    entry = entries.with_asks(entries.with(entry, now, 0), { back_offs = false, settled = false })
    require("state.backlog").append(require("state.lane").open(ticket.lane), { entry }, 1, 1)
  end
  return true
end

return function(op)
  local jobs = 0
  for _, copy in ipairs(op.copies) do
    if op.replay and budget.left <= 0 then return { jobs = jobs, next = "again" } end
    if take(copy, op.replay) then jobs = jobs + 1 end
  end
  return { jobs = jobs, next = "done" }
end

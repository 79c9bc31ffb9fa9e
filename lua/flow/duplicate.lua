-- What a claim does about duplicates. Each function returns {duplicate = the id of the job that will
-- run} if this one will not, and otherwise nil.
local entries = require("state.entry")
local names = require("state.name")
local voids = require("flow.void")

-- A job that the gate has not seen. `entry` is nil if the claim came without it.
local function of_newcomer(lane, name, copy, entry)
  local survivor, replaces = names.rival(lane, name, names.job_id_of(copy))
  if not survivor then return nil end
  if not replaces then return { duplicate = survivor } end
  if require("store.request").out_of_memory then return "out_of_memory" end
  if not entry then return require("flow.turn_away").ask_for_entry(lane) end
  voids.mark_spent(copy, entry, true)
  return { duplicate = names.replace(lane, name, entry) }
end

-- A ready job, whose place a newer one may have taken since its copy was pushed. That one then gets
-- its slots, and goes to the front of the queue. It is settled, or newer ones could put it off for ever.
local function of_ticket(copy, name, ticket)
  local tickets = require("flow.ticket")
  local newer = tickets.newer_entry(name, ticket)
  if not newer then return nil end
  local lane, header = require("state.lane").open(ticket.lane), entries.header(newer)
  tickets.close(name, ticket, copy)
  voids.mark_spent(copy, newer, true)
  newer = entries.with_asks(newer, { settled = true })
  if require("flow.schedule").can_resume() then
    require("flow.issue")(lane, newer, header, { resumed = true, at_front = true })
  else
    require("state.backlog").prepend(lane, newer)
  end
  return { duplicate = header.job_id }
end

return { of_newcomer = of_newcomer, of_ticket = of_ticket }

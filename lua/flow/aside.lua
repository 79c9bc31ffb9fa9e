-- Jobs set aside: those that cannot go on, and are kept for an operator.
local group = require("state.group")
local next_turn = require("state.turn")
local now = require("store.clock").now
local report = require("flow.report")
local store = require("store.buffer")
local tickets = require("flow.ticket")

local function keep(name, ticket, reason, detail)
  ticket.aside, ticket.reason, ticket.detail = now, reason, detail
  tickets.write(name, ticket)
  store.score("aside", name, next_turn())
  group.aside = group.aside + 1
  report.add("events", { "set_aside", ticket.lane, name, reason })
end

-- Sets aside a job that has no ticket.
local function add_entry(lane, entry, reason, detail)
  local header = require("state.entry").header(entry) or {}
  local name = require("flow.copy")(header.job_id or "")
  store.put("entries", name, entry)
  keep(name, { lane = lane.id, queue = header.queue }, reason, detail)
end

-- Frees a ready job's slots. Its copies stay valid, so that a late claim can take it back, unless a
-- newer duplicate has taken its place.
local function add_ticket(name, ticket, reason, detail)
  local newer = tickets.newer_entry(name, ticket)
  if newer then
    tickets.close(name, ticket)
    return add_entry(require("state.lane").open(ticket.lane), newer, reason, detail)
  end
  tickets.unready(name, ticket)
  keep(name, ticket, reason, detail)
end

local function remove(name)
  store.score("aside", name, false)
  group.aside = group.aside - 1
end

return { add_ticket = add_ticket, add_entry = add_entry, remove = remove }

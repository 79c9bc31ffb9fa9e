-- What the queue says of the `copy` of a ticket or a void mark: its `presence` is "present", "gone"
-- or "unknown". `as_of` is the record's time when the queue was asked: a verdict on an older one is ignored.
-- Returns "again" if the call has moved enough bytes.
local budget = require("flow.budget")
local group = require("state.group")
local now = require("store.clock").now
local store = require("store.buffer")
local tickets = require("flow.ticket")
local voids = require("flow.void")

-- How long a copy may be of unknown whereabouts before its ticket, or its void mark, is given up.
local UNKNOWN_TICKET, UNKNOWN_VOID = 24 * 3600 * 1000, 7 * 24 * 3600 * 1000

-- After an outage a consumer may still hold a copy that it has not been able to claim. A loop that
-- comes seldom always arrives after a silence, so a record is spared for three of them at most.
-- Counts this one, and returns whether the record is spared.
local function spare(record)
  if (group.grace_until or 0) <= now then return false end
  if record.grace ~= group.grace_until then
    record.grace, record.graces = group.grace_until, (record.graces or 0) + 1
  end
  return record.graces <= 3
end

local function located_void(name, mark, presence)
  local over = presence == "gone" or presence == "unknown" and now - mark.void > UNKNOWN_VOID
  if over and not spare(mark) then
    store.put("tickets", name, false)
    store.score("voids", name, false)
    voids.left_queue(name)
  else
    tickets.write(name, mark)
    store.score("voids", name, now + (over and 1 or 4) * voids.lease())
  end
end

local function never_claimed(name, ticket)
  local lane = require("state.lane").open(ticket.lane)
  local entry = require("state.limit").rule(lane.worker).recover and tickets.entry_of(name, ticket)
  budget.spend(0, entry)
  if not entry then return require("flow.aside").add_ticket(name, ticket, "never_claimed") end
  tickets.close(name, ticket)
  require("flow.recover")(lane, entry, name)
end

return function(op)
  local name, presence = op.copy, op.presence
  local record = tickets.read(name)
  if not record or record.aside or (record.void or record.confirmed) ~= op.as_of then return "done" end
  if record.void then
    located_void(name, record, presence)
  elseif (presence == "gone" and record.gone and now - record.gone >= voids.lease()
    or presence == "unknown" and now - record.confirmed > UNKNOWN_TICKET) and not spare(record) then
    if budget.left <= 0 then return "again" end
    never_claimed(name, record)
  else
    record.gone = presence == "gone" and (record.gone or now) or nil
    tickets.write(name, record)
  end
  return "done"
end

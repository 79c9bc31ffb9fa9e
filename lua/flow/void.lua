-- Void marks: a copy that has one is discarded by the consumer that fetches it.
--
-- A void copy that is thought to be in the queue still is a stray. Strays are counted, so that
-- pausing and unpausing cannot fill the queue with them.
local group = require("state.group")
local now = require("store.clock").now
local request = require("store.request")
local store = require("store.buffer")
local tickets = require("flow.ticket")

-- A void mark is first checked after this many leases: that long, a frozen process may still
-- push the copy, or hold it between the queue and its claim.
local VOID_LEASES = 120

local function lease()
  return group.lease or request.lease
end

-- Has the resume loop ask the queue about a copy in "voids" or "strays" at that time.
local function check_at(index, copy, time)
  store.score(index, copy, time)
  group.next_void = math.min(group.next_void or time, time)
end

local function first_check()
  return now + VOID_LEASES * lease()
end

-- A `brief` mark only waits for a consumer to hear that the gate has taken its job.
local function mark(copy, queue, brief)
  tickets.write(copy, { void = now, queue = queue, brief = brief })
  check_at("voids", copy, first_check())
end

-- The gate has the job again, so the copy under which a consumer had it must not run if it comes back.
local function mark_spent(copy, entry, brief)
  if store.get("tickets", copy) then return end
  local header = require("state.entry").header(entry)
  mark(copy, header and header.queue, brief)
end

-- Voids a ticket's copy, unless it can still be kept from the queue.
local function withdraw(copy, ticket)
  if require("flow.outbox").withdraw(copy) then return store.put("tickets", copy, false) end
  mark(copy, ticket.queue)
  require("state.lane").open(ticket.lane).worker.voided = true
  if not ticket.aside and not ticket.gone then
    group.strays = (group.strays or 0) + 1
    -- A push that has failed may have left nothing in the queue, so the queue is asked at once.
    check_at("strays", copy, ticket.confirmed and not ticket.others and now + lease() or now)
  end
end

-- This copy has left the queue.
local function left_queue(copy)
  if group.strays and require("store.sorted").has("strays", copy) then
    store.score("strays", copy, false)
    group.strays = group.strays > 1 and group.strays - 1 or nil
  end
end

return {
  lease = lease, check_at = check_at, first_check = first_check, mark_spent = mark_spent, withdraw = withdraw,
  left_queue = left_queue,
}

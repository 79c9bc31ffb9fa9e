-- Tickets, copies and void marks. Each copy pushed is named "STAMP:JOB ID", and `tickets` maps
-- that name to one of:
--   a ticket      {lane, queue, turn, sent, confirmed, landed, others, gone}, under its first copy
--   a later copy  {of = first copy}
--   a void mark   {void = time, queue, brief}
--   a job set aside, which is a ticket with {aside = time, reason}
local tickets = {}

-- The copies that the caller is to push, in order, and by name their lane and entry.
local outbox, outgoing = {}, {}

-- A void mark is first checked after this many leases: that long, a frozen process may still
-- push the copy, or hold it between the queue and its claim.
local VOID_LEASES = 120

function tickets.read(copy)
  local stored = store.get("tickets", copy)
  return stored and decode(stored) or nil
end

function tickets.write(copy, record)
  store.put("tickets", copy, pack(record))
end

-- The record that a copy stands for, and the name it is stored under.
function tickets.find(copy)
  local record = tickets.read(copy)
  if record and record.of then return tickets.read(record.of), record.of end
  return record, copy
end

-- The same, if that is the ticket of a ready job.
function tickets.live(copy)
  local ticket, name = tickets.find(copy)
  if ticket and not ticket.void and not ticket.aside then return ticket, name end
end

function tickets.new_copy(job_id)
  for stamp = now, math.huge do
    local copy = digits(stamp) .. ":" .. job_id
    if not store.get("tickets", copy) then return copy end
  end
end

function tickets.send(copy, lane_id, entry, resumed)
  outbox[#outbox + 1] = copy
  outgoing[copy] = { lane_id, entry, resumed }
end

function tickets.check_void_at(copy, time)
  store.score("voids", copy, time)
  group.next_void = earlier(group.next_void, time)
end

function tickets.void(copy, queue, brief)
  if outgoing[copy] then
    outgoing[copy] = nil
    store.put("tickets", copy, false)
  else
    tickets.write(copy, { void = now, queue = queue, brief = brief })
    tickets.check_void_at(copy, now + VOID_LEASES * (group.lease or DEFAULT_LEASE))
  end
end

-- The window reopens once a tenth of it is free, so that it is refilled in batches.
function tickets.review_window()
  local window = group.rule and group.rule.window or DEFAULT_WINDOW
  if group.ready >= window then
    group.window_full = true
  elseif group.window_full and group.ready <= window - window / 10 then
    group.window_full = nil
    semaphores.wake(group)
  end
end

-- Takes a job's slots and sends its first copy.
function tickets.issue(lane, entry, job_id, queue, resumed)
  local copy, turn = tickets.new_copy(job_id), lanes.next_turn()
  tickets.write(copy, { lane = lane.id, queue = queue, turn = turn, sent = now })
  store.put("entries", copy, entry)
  store.score("ready", copy, digits(turn))
  lanes.count(lane, "ready", 1)
  tickets.review_window()
  tickets.send(copy, lane.id, entry, resumed)
end

-- Frees a lane's slots in `state`, for the rings to take.
function tickets.free(lane, state, count)
  lanes.count(lane, state, -count)
  for level = GROUP, KEY do semaphores.wake(lane.path[level]) end
end

local function unready(name, ticket)
  tickets.free(lanes.get(ticket.lane), "ready", 1)
  store.score("ready", name, false)
  tickets.review_window()
end

-- Ends a ticket or a job set aside, and voids each of its copies but `claimed`.
function tickets.close(name, ticket, claimed)
  if ticket.aside then
    store.score("aside", name, false)
    group.aside = group.aside - 1
  else
    unready(name, ticket)
  end
  store.put("entries", name, false)
  local copies = ticket.others or {}
  copies[#copies + 1] = name
  for _, copy in ipairs(copies) do
    if copy == claimed or not ticket.sent then
      store.put("tickets", copy, false)
    else
      tickets.void(copy, ticket.queue)
      lanes.get(ticket.lane).path[WORKER].voided = true
    end
  end
end

local function keep_aside(name, ticket, reason, detail)
  ticket.aside, ticket.reason, ticket.detail = now, reason, detail
  tickets.write(name, ticket)
  store.score("aside", name, lanes.next_turn())
  group.aside = group.aside + 1
  report("set_aside", ticket.lane, name, reason)
end

-- Frees a ready job's slots. Its copies stay valid, so that a late claim can take it back.
function tickets.set_aside(name, ticket, reason, detail)
  unready(name, ticket)
  keep_aside(name, ticket, reason, detail)
end

-- Sets aside a job that has no ticket.
function tickets.set_entry_aside(lane, entry, reason, detail)
  local _, _, job_id, queue = entries.header(entry)
  local name = tickets.new_copy(job_id or "")
  store.put("entries", name, entry)
  keep_aside(name, { lane = lane.id, queue = queue }, reason, detail)
end

-- Returns a job that the runner lost to the front of its lane, as often as its rule allows.
function tickets.recover(lane, entry, copy)
  local parked_at, recoveries = entries.header(entry)
  if parked_at and recoveries < (limits.rule(lane.path[WORKER]).recover or 0) then
    lanes.prepend(lane, entries.with(entry, parked_at, recoveries + 1))
    report("recovered", lane.id, copy)
  else
    tickets.set_entry_aside(lane, entry, "recoveries_used")
  end
end

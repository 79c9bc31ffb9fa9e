-- The resume loop's operations: dead leases, lost pushes, and marks that have had their time.

local function group_lease()
  return group.lease or DEFAULT_LEASE
end

local function in_grace()
  return (group.grace_until or 0) > now
end

local function reap()
  local count = math.max(1, math.ceil(budget.left / 2))
  local dead = store.query("ZRANGE", "leases", "-inf", now, "BYSCORE", "LIMIT", 0, count)
  local kept = {}
  for _, holder in ipairs(dead) do
    if budget.left <= 0 and holder ~= dead[1] then break end
    local record, entry, places = holders.read(holder) or {}, store.get("entries", holder), {}
    budget.spend(entry)
    if entry and record[2] then kept[#kept + 1] = { record[2], lanes.get(record[3]), entry, record[4] } end
    for at = 3, #record, 2 do
      if record[at] then
        if #places > 0 then budget.spend() end
        places[#places + 1] = (at - 3) / 2
        report("reaped", record[at], record[at + 1], holder)
      end
    end
    group.lost = group.lost + #places
    holders.vacate(holder, record, places)
    store.score("leases", holder, false)
  end
  table.sort(kept, function(a, b) return a[1] > b[1] end)
  for _, job in ipairs(kept) do
    -- The holder may never have heard that it could run, and claim again or put its copy back.
    if not store.get("tickets", job[4]) then tickets.void(job[4], select(4, entries.header(job[3]))) end
    tickets.recover(job[2], job[3], job[4])
  end
end

-- {"beat"}: reaps dead leases. While slots are held the loop comes at least four times a lease,
-- which is what tells a dead holder from an outage.
-- Returns {the group's lease, 1 if the caller can push to its runner, "again" while dead leases remain}.
function ops.beat()
  if not in_grace() then reap() end
  local first = store.lowest("leases")
  group.next_beat = earlier(now + math.min(math.ceil(group_lease() / 4), 2000),
    first and math.max(first, group.grace_until or 0))
  group.next_void = store.lowest("voids")
  return { group_lease(), wake.can_push() and 1 or 0, first and first <= now and "again" or "done" }
end

-- A ticket keeps this many later copies valid; older ones are voided.
local COPIES_KEPT = 8

-- {"resend", copy}: sends an unconfirmed ticket again, under a new stamp, at growing intervals.
function ops.resend(op)
  local ticket, name = tickets.live(op[2])
  if not ticket or ticket.confirmed or not wake.can_push() then return "done" end
  local others = ticket.others or {}
  local wait = math.min(math.min(group_lease() / 2, 5000) * 2 ^ #others, 2 * group_lease())
  if now < ticket.sent + wait then return "done" end
  if budget.left <= 0 then return "again" end
  local entry = store.get("entries", name)
  budget.spend(entry)
  local copy = tickets.new_copy(name:match(":(.*)"))
  if #others >= COPIES_KEPT then tickets.void(table.remove(others, 1), ticket.queue) end
  others[#others + 1] = copy
  ticket.others, ticket.sent = others, now
  tickets.write(name, ticket)
  tickets.write(copy, { of = name })
  tickets.send(copy, ticket.lane, entry, false)
  report("resent", ticket.lane, copy)
  return "done"
end

-- How long a copy may be of unknown whereabouts before its ticket, or its void mark, is given up.
local UNKNOWN_TICKET, UNKNOWN_VOID = 24 * 3600 * 1000, 7 * 24 * 3600 * 1000

-- After an outage a consumer may still hold a copy that it has not been able to claim. A loop that
-- comes seldom always arrives after a silence, so a record is spared for three of them at most.
local function spared(record)
  if not in_grace() then return false end
  if record.grace ~= group.grace_until then
    record.grace, record.graces = group.grace_until, (record.graces or 0) + 1
  end
  return record.graces <= 3
end

local function located_void(name, mark, presence)
  local over = presence == "gone" or presence == "unknown" and now - mark.void > UNKNOWN_VOID
  if over and not spared(mark) then
    store.put("tickets", name, false)
    store.score("voids", name, false)
  else
    tickets.write(name, mark)
    store.score("voids", name, now + (over and 1 or 4) * group_lease())
  end
end

local function never_claimed(name, ticket)
  local lane = lanes.get(ticket.lane)
  if not limits.rule(lane.path[WORKER]).recover then return tickets.set_aside(name, ticket, "never_claimed") end
  local entry = store.get("entries", name)
  tickets.close(name, ticket)
  tickets.recover(lane, entry, name)
end

-- {"located", copy, presence, as of}: what the queue says of a ticket's or a void mark's copy.
-- `as of` is the record's time when the queue was asked: a verdict on an older one is ignored.
function ops.located(op)
  local name, presence = op[2], op[3]
  local record = tickets.read(name)
  if not record or record.aside or (record.void or record.confirmed) ~= op[4] then return "done" end
  if record.void then
    located_void(name, record, presence)
  elseif (presence == "gone" and record.gone and now - record.gone >= group_lease()
    or presence == "unknown" and now - record.confirmed > UNKNOWN_TICKET) and not spared(record) then
    never_claimed(name, record)
  else
    record.gone = presence == "gone" and (record.gone or now) or nil
    tickets.write(name, record)
  end
  return "done"
end

-- {"asked", semaphore}: its function has been asked again, and is next due a period from now.
function ops.asked(op)
  local sem = semaphores.get(op[2])
  store.score("asking", sem.id, sem.asking and group.rule and now + group.rule.ask_every or false)
  return "done"
end

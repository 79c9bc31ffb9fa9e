-- {"claim", lane, ruled, answers, entry, copy, stamped, holder, key's failure}: a consumer has taken
-- a job from the queue. `copy` is the job's own if `stamped`; otherwise it is the name under which
-- the consumer would put the job back. `holder` is given if the claim has been granted before, but
-- so long ago that the lease may be gone.
-- Returns {seat, whether its entry is kept} if it may run; "held" if `holder` still stands; "parked",
-- "dropped", "void", "set_aside", "out_of_memory"; or "again" for a ticket over a limit, which the
-- next call will have voided or made room for.

local function start(lane, copy, entry, resumed)
  local path = lane.path
  for level = GROUP, KEY do
    local rate = rates.of(path[level])
    if rate then rates.spend(path[level], rate, resumed) end
  end
  lanes.count(lane, "running", 1)
  if limits.rule(path[WORKER]).recover then return { holders.seat_alone(lane.id, copy, entry), true } end
  return { holders.seat(lane.id, copy), false }
end

local function may_start(lane)
  for level = GROUP, KEY do
    local sem = lane.path[level]
    local rate = rates.of(sem)
    if sem.limit >= 0 and sem.running >= sem.limit or rate and rates.tokens(sem, rate) < 1 then return false end
  end
  return true
end

local function claim_ticket(op, name, ticket)
  local lane = lanes.get(ticket.lane)
  if not may_start(lane) then
    group.shrink = group.shrink or "+inf"
    return "again"
  end
  local entry = limits.rule(lane.path[WORKER]).recover and store.get("entries", name)
  tickets.close(name, ticket, op[6])
  return start(lane, op[6], entry, true)
end

-- The gate now has the job, but the consumer may never hear so and put its copy back. That copy
-- is void until the consumer says that it has seen this reply.
local function taken(copy, entry, outcome)
  if not store.get("tickets", copy) then tickets.void(copy, select(4, entries.header(entry)), true) end
  return outcome
end

-- A copy that comes again was put back, so its last holder's death must not bring it back as well.
local function stop_keeping(copy)
  local holder = store.get("keepers", copy)
  if holder then store.put("entries", holder, false) end
end

function ops.claim(op, position)
  local ruled, copy, holder, failure = op[3], op[6], op[8], op[9]
  if holder and store.get("running", holder) then
    holders.extend(holder)
    return "held"
  end
  local ticket, name
  if op[7] or holder then ticket, name = tickets.find(copy) end
  if ticket and ticket.void then return "void" end

  local lane, entry = lanes.get(op[2]), ARGV[op[5]]
  if admit.undeclared(lane, ruled) then return "undeclared" end
  group.runner, group.lease = request.runner or group.runner, request.lease
  admit.answers(lane, op[4], position)
  if op[7] and not ticket then stop_keeping(copy) end

  if ticket then
    -- The consumer's rule knows the key best. Where it has none to give, the ticket's stands.
    if not ruled or failure and ticket.lane:find("\t", 1, true) then
      lane, failure = lanes.get(ticket.lane), nil
    end
    if ticket.lane == lane.id and not ticket.aside and not failure then
      return claim_ticket(op, name, ticket)
    end
    entry = store.get("entries", name)
    tickets.close(name, ticket, copy)
  elseif limits.dropping(lane.path[WORKER]) then
    admit.count_dropped(lane, 1)
    return "dropped"
  end

  if failure then
    if request.out_of_memory and not ticket then return "out_of_memory" end
    taken(copy, entry)
    tickets.set_entry_aside(lane, entry, "key_failed", failure)
    return "set_aside"
  end
  if admit.may_pass(lane, START) then return start(lane, copy, entry, false) end
  if not ticket then
    local room, otherwise = admit.room_to_park(lane, 1, false)
    if room == 0 then
      if otherwise == "dropped" then admit.count_dropped(lane, 1) end
      return otherwise
    end
  end
  if ticket and ticket.aside then lanes.prepend(lane, entry) else lanes.append(lane, { entry }, 1, 1) end
  return taken(copy, entry, "parked")
end

local function all_may_start(lane, count)
  local worker = lane.path[WORKER]
  if limits.rule(worker).recover or limits.dropping(worker) or not admit.may_pass(lane, START) then return false end
  for level = GROUP, KEY do
    local sem = lane.path[level]
    if sem.limit >= 0 and sem.ready + sem.running + count > sem.limit or rates.of(sem) then return false end
  end
  return true
end

-- {"start", lane, ruled, answers, copies}: the short way for claims of one lane that have no tickets.
-- If there is room for them all, and no more to it, they get seats in a row, and it returns
-- {the first seat, false}. Otherwise it returns "again", and each comes as a "claim".
function ops.start(op, position)
  local lane, copies = lanes.get(op[2]), op[5]
  if admit.undeclared(lane, op[3]) then return "again" end
  admit.answers(lane, op[4], position)
  if not all_may_start(lane, #copies) then return "again" end
  group.runner, group.lease = request.runner or group.runner, request.lease
  lanes.count(lane, "running", #copies)
  local first = holders.seat(lane.id, copies[1])
  for i = 2, #copies do holders.seat(lane.id, copies[i]) end
  return { first, false }
end

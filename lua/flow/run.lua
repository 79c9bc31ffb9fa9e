-- One numbered call: a batch of operations from one process, then the work that they leave.
--
-- A process has one call in flight per group and sends it until it is answered. The last reply
-- is kept, so a repeat changes nothing and gets the same answer. A call that arrives after its
-- deadline, or after a later one, is refused.
--
-- The request, with times in milliseconds:
--   session, number  who calls, and a number that grows with each call
--   deadline, keep   Redis's time after which it is late, and how long its reply is kept
--   runner, lease    the runner that the caller can push to, if any, and its lease
--   budget           how many jobs it may move beyond those of its operations
--   out_of_memory    Redis has refused it as full: take no new job
--   semaphores, ops  the semaphores to read ahead, and the operations
--
-- Returns {head, packed, then for each copy to push: name, lane, entry, resumed}. `packed` is
-- {results, positions with stale answers, events}. `head` has `now` and `generation`, and:
--   late             it was refused
--   more, timer      call again at once, or at that time
--   pressed          jobs wait for slots
--   depth_wanted     {worker, queue} pairs to measure
local session = base .. "call:" .. request.session

local function reply(head, packed)
  head.now, head.generation = now, group.generation
  local parts, n = { pack(head), packed }, 2
  for _, copy in ipairs(outbox) do
    local push = outgoing[copy]
    if push then
      parts[n + 1], parts[n + 2], parts[n + 3], parts[n + 4] = copy, push[1], push[2], push[3] and 1 or 0
      outgoing[copy], n = nil, n + 4
    end
  end
  return parts
end

local last = call("GET", session)
if last then
  local number, packed, copies = decode(last)
  if number > request.number then return reply({ late = true }, "") end
  if number == request.number then
    for _, copy in ipairs(copies) do
      local ticket, name = tickets.live(copy)
      if ticket then tickets.send(copy, ticket.lane, store.get("entries", name), false) end
    end
    call("PEXPIRE", session, request.keep) -- a write, for a WAIT that follows to wait for
    return reply({ more = true }, packed)
  end
end
if now > request.deadline then return reply({ late = true }, "") end

-- Silence for most of a lease may have been an outage, in which no holder could renew.
local lease = group.lease or DEFAULT_LEASE
if now - group.seen > lease * 0.6 then group.grace_until = now + lease end
group.seen = now

local released, copies = {}, {}
for _, op in ipairs(request.ops) do
  local kind = op[1]
  if kind == "release" then
    released[#released + 1] = op[2]
  elseif kind == "seen" then
    copies[#copies + 1] = op[2]
  elseif kind == "claim" and op[7] then
    copies[#copies + 1] = op[6]
  end
end
store.prefetch("running", released)
store.prefetch("tickets", copies)

wake.resume()
timers_fired = upkeep.fire_timers()
local results = {}
for position, op in ipairs(request.ops) do results[position] = ops[op[1]](op, position) end
upkeep.shrink()
wake.walk()
upkeep.sweep()

holders.save()
local timer = save.all()
local packed = pack({ results, stale, events })
call("SET", session, pack(request.number, packed, outbox), "PX", request.keep)
local pressed = group.parked > 0 and not group.window_full
return reply({ more = save.more(), pressed = pressed, timer = timer, depth_wanted = depth_wanted }, packed)

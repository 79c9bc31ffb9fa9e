-- One numbered call: a batch of operations from one process, then the work that they leave.
--
-- A process has one call in flight per group and sends it until it is answered. The last reply
-- is kept, so a repeat changes nothing and gets the same answer. A call that arrives after its
-- deadline, or after a later one, is refused.
--
-- The request, with times in milliseconds:
--   session, number   who calls, and a number that grows with each call
--   deadline, keep    Redis's time after which it is late, and how long its reply is kept
--   format            the fleet's storage format, as far as the caller knows
--   runner, lease     the runner that the caller can push to, if any, and its lease
--   congested         the caller has so much to push that it takes no job from the backlog
--   budget            how many jobs it may move beyond those of its operations
--   out_of_memory     Redis has refused it as full: take no new job
--   semaphores, holders, copies   the records that it is known to need
--   ops               the operations. `op` names the file that performs each, such as "ops.claim"
--
-- Returns {head, answers, then for each copy to push: name, lane, entry, how}. `answers` is
-- {results, stale, events}, as in `flow.report`.
-- `head` has `now`, `generation` and `calls`, and:
--   late              it was refused
--   more, timer       call again at once, or at that time
--   pressed           jobs wait for slots
--   depth_wanted      {worker, queue} pairs to measure
--   loads             {lane, kind, record} for each chunk to load
local now = require("store.clock").now
local request = require("store.request")
local store = require("store.buffer")

local refusal = store.begin(request.semaphores, true)
if refusal then return refusal end

local group = require("state.group")
local report = require("flow.report")
local pack, last_call = cmsgpack.pack, store.base .. "call:" .. request.session

local function reply(head, answers)
  head.now, head.generation, head.calls = now, group.generation, group.calls
  local parts = { pack(head), answers }
  if report.copies then require("flow.outbox").add_to(parts) end
  return parts
end

local last = redis.call("GET", last_call)
if last then
  local number, answers, copies = cmsgpack.unpack(last)
  if number > request.number then return reply({ late = true }, "") end
  if number == request.number then
    if copies then require("flow.ticket").send_again(copies) end
    redis.call("PEXPIRE", last_call, request.keep) -- a write, for a WAIT that follows to wait for
    return reply({ more = true }, answers)
  end
end
if now > request.deadline then return reply({ late = true }, "") end

-- Silence for most of a lease may have been an outage, in which no holder could renew.
local lease = group.lease or request.lease
if now - group.seen > lease * 0.6 then group.grace_until = now + lease end
group.seen = now
if request.format == 2 and store.get("semaphores", "format") ~= "2" then require("flow.upgrade")() end

if request.holders then store.prefetch("running", request.holders) end
if request.copies then store.prefetch("tickets", request.copies) end
if group.waking and require("flow.schedule").can_resume() then require("flow.later").take_up() end
if group.next_timer and group.next_timer <= now then require("flow.timer").fire() end

local results, ops = {}, request.ops
for position = 1, #ops do
  local op = ops[position]
  results[position] = require(op.op)(op, position)
end

if group.shrink then require("flow.shrink")() end
if group.sweep then require("flow.sweep")() end
if group.parked > 0 or group.waking then require("flow.schedule").finish() end

local more, timer = require("flow.save")()
local answers = pack({ results = results, stale = report.stale, events = report.events })
store.write({ "SET", last_call, pack(request.number, answers, report.copies or false), "PX", request.keep })
return store.commit() or reply({
  more = more, timer = timer, depth_wanted = report.depth_wanted, loads = report.loads,
  pressed = group.parked > 0 and not group.window_full,
}, answers)

-- One numbered call: a batch of operations from one process, and then the work that they leave.
--
-- A process has one call in flight for each group, and sends it until it is answered. The last reply is kept, so
-- a repeat changes nothing and gets the same answer. A call that arrives after its deadline, or after a later one,
-- is refused. If an operation raises an error, nothing has been written, and the error names the operation.
--
-- The request, with times in milliseconds:
--   session, number   who calls, and a number that grows with each call
--   deadline, keep    Redis's time after which the call is late, and for how long its reply is kept
--   runner, lease     the runner that the caller can push to, if any, and its lease
--   congested         the caller has so much to push that it takes no job from the backlog
--   out_of_memory     Redis has refused the call as full, so it takes no new job
--   limits, jobs      the fields of `semaphores` and of `jobs` that it is known to need
--   ops               the operations. `op` is a file and a function in it, such as "handover.claim.claim", and
--                     `entries` is how many of the further arguments are this operation's
--
-- Returns a head, the answers, and perhaps the pushes. `src/protocol/call/reply.rs` has their fields.
local copies = require("handover.copy")
local group = require("limits.group")
local limits = require("limits.limit")
local now = require("redis.clock").now
local records = require("backlog.record")
local reply = require("redis.reply")
local request = require("redis.request")
local resume = require("handover.resume")
local room = require("scheduler.room")
local rules = require("admin.rules")
local save = require("scheduler.save")
local store = require("redis.store")

local refusal = store.begin(request.limits, true)
if refusal then return refusal end

local pack, last_call = cmsgpack.pack, store.base .. "call:" .. request.session

local function answer(head, answers, pushes)
  head.now, head.generation, head.calls = now, group.generation, group.calls
  return { pack(head), answers, pushes and pack(pushes) }
end

local last = redis.call("GET", last_call)
if last then
  local number, answers, pushed = cmsgpack.unpack(last)
  if number > request.number then return answer({ late = true }) end
  if number == request.number then
    for _, copy in ipairs(pushed or {}) do
      local job = copies.job_of(copy)
      if job and job.state == "ready" and not job.replaced then copies.push(job, copy) end
    end
    redis.call("PEXPIRE", last_call, request.keep) -- a write, for a WAIT that follows to wait for
    return answer({ more = true }, answers, reply.pushes)
  end
end
if now > request.deadline then return answer({ late = true }) end

-- Silence for most of a lease may have been an outage, in which no holder could renew.
local lease, timer_before = group.lease or request.lease, group.next_timer
if now - group.seen > lease * 0.6 then group.extra.grace_until = now + lease end
group.seen = now

local function perform(op)
  local file, name = op.op:match("^(.*)%.(.*)$")
  if not file then return op.op == "skip" and "skipped" or "done" end
  return require(file)[name](op)
end

if request.jobs then records.prefetch(request.jobs) end
local results, next_entry = {}, 2
for position, op in ipairs(request.ops) do
  op.position, op.entry, next_entry = position - 1, next_entry, next_entry + (op.entries or 0)
  local ok, result = pcall(perform, op)
  if not ok then
    return redis.error_reply("JOBGATE_OPERATION " .. op.position .. " "
      .. (type(result) == "table" and result.err or result))
  end
  results[position] = result
end
if group.extra.sweep then rules.sweep() end
resume.finish()
save.all()

local pushes, pushed
for _, push in ipairs(reply.pushes or {}) do
  if not push.is_withdrawn then
    pushes, pushed = pushes or {}, pushed or {}
    pushes[#pushes + 1], pushed[#pushed + 1] = push, push.copy
  end
end
local answers = pack({ results = results, stale = reply.stale, events = reply.events })
store.write({ "SET", last_call, pack(request.number, answers, pushed), "PX", request.keep })

local can_go_on = group.extra.behind and (request.budget <= 0 or room.can_push() and not request.congested)
return store.commit() or answer({
  more = (can_go_on or group.next_timer and group.next_timer <= now or group.extra.sweep) and true or nil,
  timer = group.next_timer ~= timer_before and group.next_timer or nil,
  pressed = limits.whole.parked > 0 and not group.extra.window_full or nil,
  depths = reply.depths, loads = reply.loads,
}, answers, pushes)

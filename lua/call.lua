-- One numbered call: a batch of operations from one process, and then the work that they leave.
--
-- A process has one call in flight for each group, and sends it until it is answered. The last reply is kept, so
-- a repeat changes nothing and gets the same answer. A call that arrives after its deadline, or after a later one,
-- is refused. If an operation raises an error, nothing has been written, and the error names the operation.
--
-- ARGV[1], the request, with times in milliseconds:
--   runner, lease     the runner that the caller can push to, if any, and its lease
--   congested         the caller has so much to push that it takes no job from the backlog
--   out_of_memory     Redis has refused the call as full, so it takes no new job
--   ops               the operations. `op` is a file and a function in it, such as "handover.claim.claim", and
--                     `entries` is how many of the entries are this operation's
-- ARGV[2] to ARGV[4] are rows of values:
--   2   who calls, a number that grows with each call, Redis's time after which the call is late, and for how
--       long its reply is kept
--   3   the fields of `semaphores` that it is known to need
--   4   the same of `jobs`
-- Any further arguments are entries.
--
-- Returns a head and the answers, as rows, and perhaps the pushes. `src/protocol/call` reads them.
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

local FIRST_ENTRY = 5

local refusal = store.begin(true, cmsgpack.unpack(ARGV[3]))
if refusal then return refusal end

local session, number, deadline, keep = cmsgpack.unpack(ARGV[2])
local last_call, extra = store.base .. "call:" .. session, group.extra

local function answer(head, answers, pushes)
  return { cmsgpack.pack(now, group.generation, group.calls, head), answers, pushes and cmsgpack.pack(pushes) }
end

local last = redis.call("GET", last_call)
local last_number, last_answers, last_pushed = cmsgpack.unpack(last or "\0")
if last_number == number then
  for _, copy in ipairs(last_pushed or {}) do
    local job = copies.job_of(copy)
    if job and job.state == "ready" and not job.replaced then copies.push(job, copy) end
  end
  redis.call("PEXPIRE", last_call, keep) -- a write, for a WAIT that follows to wait for
  return answer({ more = true }, last_answers, reply.pushes)
end
if last_number > number or now > deadline then return answer({ late = true }) end

-- Silence for most of a lease may have been an outage, in which no holder could renew.
local lease, timer_before = group.lease or request.lease, group.next_timer
if now - group.seen > lease * 0.6 then extra.grace_until = now + lease end
group.seen = now

-- Each operation's result takes its place in `ops`.
local ops, next_entry, position = request.ops, FIRST_ENTRY, 0
local function perform_all()
  for i = 1, #ops do
    local op = ops[i]
    position = i - 1
    if op.entries then op.entry, next_entry = next_entry, next_entry + op.entries end
    if op.answers then op.position = position end
    ops[i] = op.op == "skip" and "skipped" or op.op == "continue" and "done" or exported(op.op)(op)
  end
end

if ARGV[4] ~= "" then records.prefetch({ cmsgpack.unpack(ARGV[4]) }) end
local ok, failure = pcall(perform_all)
if not ok then
  local cause = type(failure) == "table" and failure.err or failure
  return redis.error_reply("JOBGATE_OPERATION " .. position .. " " .. cause)
end
if extra.sweep then rules.sweep() end
resume.finish()
save.all()

local pushes, pushed
for i = 1, #(reply.pushes or "") do
  local push = reply.pushes[i]
  if not push.is_withdrawn then
    pushes, pushed = pushes or {}, pushed or {}
    pushes[#pushes + 1], pushed[#pushed + 1] = push, push.copy
  end
end
local answers = cmsgpack.pack(reply.stale, reply.events, unpack(ops))
store.write({ "SET", last_call, cmsgpack.pack(number, answers, pushed), "PX", keep })

local can_go_on = extra.behind and (request.budget <= 0 or room.can_push() and not request.congested)
local head = {}
if can_go_on or group.next_timer and group.next_timer <= now or extra.sweep then head.more = true end
if group.next_timer ~= timer_before then head.timer = group.next_timer end
if limits.whole.parked > 0 and not extra.window_full then head.pressed = true end
if reply.depths or reply.loads then head.depths, head.loads = reply.depths, reply.loads end
return store.commit() or answer(head, answers, pushes)

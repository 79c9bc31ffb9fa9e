-- A producer enqueues jobs of one lane. The first become ready while there is room, and the next park.
--   lane, ruled, answers   as in `handover.admit`
--   entries                how many jobs there are. A unique job comes alone
--   delay                  in how many milliseconds a scheduled unique job is due
--   parent                 the id of the running job that enqueues a unique job
-- Returns {submitted = {ready, parked, rest}}, where `rest` says what became of any others: "dropped",
-- "backlog_full", "out_of_memory", or {duplicate = id}; or that they are to come again: "undeclared" or "moved".
local admit = require("handover.admit")
local copies = require("handover.copy")
local entries = require("backlog.entry")
local group = require("limits.group")
local lanes = require("backlog.lane")
local now = require("redis.clock").now
local overflow = require("handover.overflow")
local parked = require("backlog.parked")
local records = require("backlog.record")
local reply = require("redis.reply")
local request = require("redis.request")
local room = require("scheduler.room")
local states = require("backlog.state")
local unique = require("handover.unique")

-- A caller sends more jobs than this only when it expects them to park. If there is room after all, those past
-- it park for a moment, and the next calls resume them; unless parking could lose them.
local MOST_READY = 48

local function job_at(position)
  local job = entries.job(ARGV[position])
  job.arrived = math.min(job.arrived, now)
  return job
end

local function submit(op, lane)
  local job, ready, rule = job_at(op.entry), 0, lane.worker.rule
  local is_later = job.unique and unique.put_off(lane, job, op.delay and now + op.delay)
  local duplicate = job.unique and unique.merge(op, lane, job, ARGV[op.entry])
  if duplicate then return 0, 0, duplicate end
  local may_wait = not (rule.discard or rule.max_lane_backlog or group.rule.max_backlog)
  while not (is_later or request.out_of_memory or may_wait and #(reply.pushes or "") >= MOST_READY)
    and admit.lets_in(lane, job) and not room.is_window_full() do
    states.move(records.create(job, lane, ARGV[op.entry + ready]), "ready")
    copies.send(job, op.entry + ready)
    ready = ready + 1
    if ready == op.entries then return ready, 0 end
    job = job_at(op.entry + ready)
  end
  local count, rest = overflow.room_to_park(lane, job, op.entries - ready, true)
  if count > 0 and job.unique then
    states.move(records.create(job, lane, ARGV[op.entry]), "parked")
  elseif count > 0 then
    for position = op.entry + ready, op.entry + ready + count - 1 do parked.append(lane, ARGV[position]) end
    lanes.count_parked(lane, count)
  end
  return ready, count, rest
end

local function perform(op)
  local lane, rest = admit.open(op)
  local ready, count = 0, 0
  if not rest then
    rest = "dropped"
    if not lane.worker.extra.drop then ready, count, rest = submit(op, lane) end
  end
  if rest == "dropped" then overflow.drop(lane, op.entries - ready - count) end
  return { submitted = { ready = ready, parked = count, rest = rest } }
end

return { submit = perform }

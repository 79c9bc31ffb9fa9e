-- What jobs and permits have in common as they come to the gate: their operation has
--   lane      their lane
--   ruled     whether the caller has a rule for the worker
--   former    whether the caller knows that the worker has left this group
--   answers   what the rule's functions say, each {of = a limit's id, fresh, generation} with a `limit`, a `rate`
--             or a `weight`
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local reply = require("redis.reply")
local request = require("redis.request")
local resume = require("handover.resume")
local room = require("scheduler.room")
local schedule = require("scheduler.schedule")

-- A remembered answer only fills a gap, and a limit that was obtained before the last refresh is refused.
local function take_answers(op)
  for i = 1, #op.answers do
    local answer = op.answers[i]
    local limit = limits.open(answer.of)
    local extra, field = limit.extra, answer.rate and "answered_rate" or answer.weight and "answered_weight" or "answer"
    if answer.limit and (answer.generation or 0) < (extra.generation or 0) then
      reply.add("stale", op.position)
    elseif answer.fresh or not extra[field] then
      extra[field] = answer.rate or answer.weight or answer.limit
      if answer.limit and extra.refreshed then extra.refreshed = nil end
      limits.review(limit, true)
    end
  end
  return "done"
end

-- A group's jobs all go to one runner's queue. Returns {foreign = that runner} if the caller has another, and
-- otherwise makes it the caller's.
local function foreign()
  local whole = limits.whole
  if room.can_push() or not request.runner
    or whole.parked + whole.ready + whole.running + (whole.extra.aside or 0) == 0 then
    group.runner = request.runner or group.runner
    return nil
  end
  return { foreign = group.runner }
end

-- Opens an operation's lane. The second result is "undeclared" if Redis lacks the caller's rule, which the caller
-- then declares; "moved" if the worker is in another group now; or what `foreign` gives.
local function open(op)
  local lane = lanes.open(op.lane)
  if lane.worker.extra.moved or op.former then return lane, "moved" end
  if request.runner ~= group.runner and not lane.for_permits and foreign() then return lane, foreign() end
  if op.ruled and not (lane.worker.rule.declared and group.has_rule) then return lane, "undeclared" end
  if op.answers then take_answers(op) end
  return lane
end

-- The first of a lane's limits that stops a newcomer, why, and the milliseconds until its rates do not. A newcomer
-- leaves room for whoever is first in each line, so it never takes the slots that a parked job is about to get.
local function blocker(lane, job)
  for i = 1, #lane.limits do
    local limit = lane.limits[i]
    local ahead = (limit.waiting > 0 or limit == limits.whole and limit.parked > 0) and schedule.ahead_at(limit)
    local why, wait
    if limit.extra.kept then why, wait = room.lack(limit, job) else why, wait = limits.lack(limit, job, ahead) end
    if why then return limit, why, wait end
  end
end

-- Whether a newcomer may have its slots now, once the jobs that were waiting have had their chance.
local function lets_in(lane, job)
  local is_next = resume.run() and (lane.parked == 0 or lane.for_permits or not (lane.line or lane.extra.awaits_chunk))
  return is_next and not blocker(lane, job)
end

return { answer = take_answers, open = open, blocker = blocker, lets_in = lets_in }

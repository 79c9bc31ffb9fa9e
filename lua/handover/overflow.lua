-- What becomes of newcomers that cannot go on: they park, or the rule or a full Redis turns them away.
local admit = require("handover.admit")
local group = require("limits.group")
local limits = require("limits.limit")
local now = require("redis.clock").now
local request = require("redis.request")

-- A job is not discarded for a wait that the gate itself has caused, nor before it is due.
local NOT_A_LIMIT = { unanswered = true, back_off = true, breaker = true, ordered = true }

local function is_over_a_limit(lane, job)
  if job.arrived > now then return false end
  local blocker = admit.blocker(lane, job)
  return blocker ~= nil and not NOT_A_LIMIT[select(2, limits.in_force(blocker))]
end

-- How many of `count` newcomers may park, of which `job` is the first; and what becomes of the others.
local function room_to_park(lane, job, count, can_refuse)
  local rule = lane.worker.rule
  local room = math.min((rule.max_lane_backlog or math.huge) - lane.parked,
    (group.rule.max_backlog or math.huge) - limits.whole.parked)
  if rule.discard and room == math.huge and is_over_a_limit(lane, job) then return 0, "dropped" end
  if request.out_of_memory then return 0, "out_of_memory" end
  if room >= count or not (can_refuse or rule.discard) then return count end
  return math.max(0, room), rule.discard and "dropped" or "backlog_full"
end

local function drop(lane, count)
  lane.worker.extra.dropped = (lane.worker.extra.dropped or 0) + count
  return "dropped"
end

return { room_to_park = room_to_park, drop = drop }

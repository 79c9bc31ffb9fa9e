-- What submit and claim share: the functions' answers, and whether a newcomer goes on or parks.
local admit = {}

-- The positions of the operations whose answers came from before a refresh.
local stale = {}
local timers_fired

-- Stores answers, each {level, limit, fresh, generation}. A remembered answer only fills a gap,
-- and one obtained before the semaphore's last refresh is refused.
function admit.answers(lane, answers, position)
  for _, answer in ipairs(answers) do
    local sem = lane.path[answer[1]]
    if answer[4] < (sem.generation_set or 0) then
      stale[#stale + 1] = position
    elseif answer[3] or not sem.answer then
      sem.answer, sem.refreshed = answer[2], nil
      semaphores.review(sem)
    end
  end
end

-- Whether the caller has a rule that Redis does not: it declares it, and sends the job again.
function admit.undeclared(lane, ruled)
  return ruled and not (lane.path[WORKER].rule and group.rule)
end

-- Whether a newcomer may take its slots: only once every job that was waiting has had the chance.
function admit.may_pass(lane, goal)
  return wake.walk() and timers_fired and lane.parked == 0 and not lanes.blocker(lane, goal)
end

local function held_by_a_limit(lane)
  local blocker = lanes.blocker(lane, START)
  return blocker ~= nil and select(2, limits.in_force(blocker)) ~= "unanswered"
end

-- How many of `count` newcomers may park, and what becomes of the others.
function admit.room_to_park(lane, count, can_refuse)
  local rule = limits.rule(lane.path[WORKER])
  local group_cap = group.rule and group.rule.max_backlog
  local room = earlier(rule.max_lane_backlog and rule.max_lane_backlog - lane.parked,
    group_cap and group_cap - group.parked)
  if rule.discard and not room and held_by_a_limit(lane) then return 0, "dropped" end
  if request.out_of_memory then return 0, "out_of_memory" end
  if not room or not (can_refuse or rule.discard) then return count end
  return math.max(0, math.min(room, count)), rule.discard and "dropped" or "backlog_full"
end

function admit.count_dropped(lane, count)
  local worker = lane.path[WORKER]
  worker.dropped = (worker.dropped or 0) + count
end

-- {"answer", lane, answers}: answers that come without a job.
function ops.answer(op, position)
  admit.answers(lanes.get(op[2]), op[3], position)
  return "done"
end

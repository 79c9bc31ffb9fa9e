-- What enqueue and claim share: the functions' answers, and whether a newcomer goes on or waits.
local group = require("state.group")
local now = require("store.clock").now
local semaphores = require("state.semaphore")

-- Stores answers, each {level, limit, fresh, generation}. A remembered answer only fills a gap,
-- and one obtained before the semaphore's last refresh is refused.
local function take_answers(lane, answers, position)
  for i = 1, #answers do
    local answer = answers[i]
    local sem = answer.level == "group" and group or lane[answer.level]
    if answer.generation < (sem.generation_set or 0) then
      require("flow.report").add("stale", position)
    elseif answer.fresh or not sem.answer then
      sem.answer, sem.refreshed = answer.limit, nil
      semaphores.review(sem)
    end
  end
end

-- Whether the caller has a rule that Redis does not: it declares it, and sends the job again.
local function undeclared(lane, op)
  return op.ruled and not (lane.worker.rule and group.rule)
end

-- First gives every job that is waiting its chance, then lets a newcomer in if there is still room.
-- Returns whether it did. `goal` is "start" or "queue".
local function let_in(lane, goal)
  local others_are_served = (group.parked == 0 or require("flow.schedule").run())
    and not (group.next_timer and group.next_timer <= now)
  if not others_are_served or lane.record.parked > 0 or require("flow.room").blocker(lane, goal) then return false end
  if lane.worker.parked > 0 then lane.worker.served = group.turn end
  return true
end

return { take_answers = take_answers, undeclared = undeclared, let_in = let_in }

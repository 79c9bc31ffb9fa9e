-- What enqueue and claim share: the functions' answers, and whether a newcomer goes on or waits.
local group = require("state.group")
local now = require("store.clock").now
local semaphores = require("state.semaphore")

-- Stores answers, each {level, fresh, generation} with a `limit`, a `rate` or a `weight`. A remembered answer
-- only fills a gap, and a limit obtained before the semaphore's last refresh is refused.
local function take_answers(lane, answers, position)
  for i = 1, #answers do
    local answer = answers[i]
    local sem = answer.level == "group" and group or lane[answer.level]
    if answer.rate then
      if answer.fresh or not sem.answered_rate then
        sem.answered_rate = answer.rate
        semaphores.review(sem, true)
      end
    elseif answer.weight then
      if answer.fresh or not sem.answered_weight then
        sem.answered_weight = answer.weight
        if group.ranked then require("flow.share").note(sem, -1) end
      end
    elseif answer.generation < (sem.generation_set or 0) then
      require("flow.report").add("stale", position)
    elseif answer.fresh or not sem.answer then
      sem.answer, sem.refreshed = answer.limit, nil
      semaphores.review(sem)
    end
  end
end

-- Whether the caller has a rule that Redis lacks, or that the first release has overwritten. It then
-- declares its own, and sends the job again.
local function undeclared(lane, op)
  local rule = lane.worker.rule
  return op.ruled and not (rule and rule.signed and group.rule and group.rule.signed)
end

-- Gives every job that is waiting its chance. Returns whether that is done.
local function others_are_served()
  return (group.parked == 0 or require("flow.schedule").run()) and not (group.next_timer and group.next_timer <= now)
end

-- A newcomer that starts at once needs no room in the window. If it took the last slot from a lane that
-- waits for the window, that lane might never find both.
local function takes_a_last_slot(lane)
  local key, worker = lane.key, lane.worker
  return require("flow.room").at_group("drain") == "window"
    and (key.parked > 0 and semaphores.lack(key, key.ready + 1)
      or (worker.waiting > 0 or worker.delegate and group.waiting > 0) and semaphores.lack(worker, worker.ready + 1))
end

-- Lets a newcomer in if there is room once the others are served. Returns whether it did. `goal` is
-- "start" or "queue".
local function let_in(lane, goal)
  if not others_are_served() or lane.record.parked > 0 or require("flow.room").blocker(lane, goal) then return false end
  if group.parked > 0 and takes_a_last_slot(lane) then return false end
  if lane.worker.parked > 0 then lane.worker.served = group.turn end
  return true
end

return { take_answers = take_answers, undeclared = undeclared, others_are_served = others_are_served, let_in = let_in }

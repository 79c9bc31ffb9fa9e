-- Handing free slots on: rings are walked widest first, or the key that has just finished would
-- take the worker's slot again while the others starve. What the budget does not cover is kept
-- in `wake`, for the next call.
local wake = {}
local walked = { 0, 0, 0 }

-- Only a caller that can push to this group's runner makes jobs ready.
function wake.can_push()
  return request.runner ~= nil and request.runner == (group.runner or request.runner)
end

-- Takes up the rings that an earlier call left.
function wake.resume()
  if not group.waking or not wake.can_push() then return end
  local count = math.ceil(request.budget / 2)
  local left = store.query("ZPOPMIN", "wake", count)
  for i = 1, #left, 2 do semaphores.wake(semaphores.get(left[i])) end
  group.waking = #left == count * 2 or nil
end

-- Whether a job parked at that time has waited longer than its rule allows.
function wake.waited_too_long(lane, parked_at)
  local max_wait = limits.rule(lane.path[WORKER]).max_wait
  return max_wait ~= nil and parked_at + max_wait <= now
end

local function resume_first(lane)
  local entry = lanes.pop(lane)
  budget.spend(entry)
  if not entry then return end
  local parked_at, _, job_id, queue = entries.header(entry)
  if not parked_at then
    tickets.set_entry_aside(lane, entry, "undecodable")
  elseif wake.waited_too_long(lane, parked_at) then
    tickets.set_entry_aside(lane, entry, "waited_too_long")
  else
    local worker = lane.path[WORKER]
    worker.credit = worker.credit and worker.credit - 1
    tickets.issue(lane, entry, job_id, queue, true)
  end
end

-- Gives the first lane of a ring its turn: one job, or as many as fit if no other lane waits.
local function take_turn(sem)
  local id = call("ZPOPMIN", base .. "ring:" .. sem.id)[1]
  if not id then
    sem.waiting = 0
    return
  end
  local lane = lanes.get(id)
  lane.ring, sem.waiting = nil, sem.waiting - 1
  local blocker = lanes.blocker(lane, DRAIN)
  if blocker then budget.spend() end
  while not blocker do
    resume_first(lane)
    if lane.parked == 0 then return end
    blocker = lanes.blocker(lane, DRAIN)
    if sem.waiting > 0 or budget.left <= 0 then break end
  end
  lanes.join(lane, blocker or sem)
end

-- Walks the rings. Returns whether every free slot has been handed on.
function wake.walk()
  for level = GROUP, KEY do
    local list = to_wake[level]
    while walked[level] < #list do
      local sem = list[walked[level] + 1]
      while sem.waiting > 0 and not lanes.refusal(sem, DRAIN) do
        if budget.left <= 0 or not wake.can_push() then return false end
        take_turn(sem)
      end
      walked[level], waking[sem] = walked[level] + 1, nil
    end
  end
  return not group.waking
end

-- Keeps the rings that this call did not get to.
function wake.save()
  for sem in pairs(waking) do
    if sem.waiting > 0 and not lanes.refusal(sem, DRAIN) then
      store.score("wake", sem.id, sem.level)
      group.waking = true
    end
  end
end

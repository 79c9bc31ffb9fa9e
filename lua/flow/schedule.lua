-- The scheduler: hands free slots to the lanes that have waited longest.
--
-- A lane gets a turn when it joins the back of the line, and keeps it until one of its jobs is made
-- ready, whichever ring it waits in meanwhile:
--   its key's      while its key stops it
--   its worker's   otherwise
--   the group's    if only the group stops it, and it is its worker's first. That one lane stands
--                  for the rest, so a full group moves one lane per worker, however many wait.
-- In the wider two, `flow.share` puts a lane that holds slots behind those that hold fewer.
local group = require("state.group")
local request = require("store.request")
local room = require("flow.room")
local semaphores = require("state.semaphore")

local workers, keys_to_offer = semaphores.workers, semaphores.keys_to_offer
local keys_offered = 0

-- Only a caller that can push to this group's runner makes jobs ready.
local function can_push()
  return request.runner ~= nil and request.runner == (group.runner or request.runner)
end

local function can_resume()
  return can_push() and not request.congested
end

-- A lane's score in the wider rings. Most lanes have no level, and need no more than this look.
local function score(lane, turn)
  local worker = lane.worker
  local may_have_level = lane.key.ready + lane.key.running > 0
    and (worker.limit > 0 and worker.width > worker.limit or group.limit > 0 and group.width > group.limit)
  return may_have_level and require("flow.share").score(lane, turn) or turn
end

local function line_up_at_worker(lane, turn)
  require("state.ring").join(lane, lane.worker, score(lane, turn))
end

-- Puts a lane with parked jobs in the line: at the back, unless it is given a turn.
local function enter(lane, turn)
  turn = turn or require("state.turn")()
  if room.at_key(lane, turn) then return require("state.ring").join(lane, lane.key, turn) end
  line_up_at_worker(lane, turn)
end

-- Moves the lanes that a key allows to their workers' rings.
local function offer(key)
  local rings = require("state.ring")
  local keys_are_shared = group.workers and next(group.workers, (next(group.workers)))
  local only_worker = not keys_are_shared and next(key.lanes)
  local record = only_worker and not next(key.lanes, only_worker) and key.lanes[only_worker]
  if record and record.ring == rings.OF_KEY and not record.round then
    -- Only its own jobs have kept this lane waiting, so its wait for the wider slots begins now.
    local lane = require("state.lane").open_at(key, only_worker)
    rings.leave(lane)
    return line_up_at_worker(lane, require("state.turn")())
  end
  while key.waiting > 0 do
    local id, turn = rings.first(key)
    if not id or room.at_key(require("state.lane").open(id), turn) then return end
    local lane = rings.take(key, id)
    if lane then
      line_up_at_worker(lane, turn)
      if keys_are_shared and lane.record.held == 0 then require("flow.reservation").consider(lane, turn) end
    end
  end
end

local function offer_keys()
  if group.ranked then require("flow.share").rank() end
  for i = 1, #workers do
    if workers[i].reserves then require("flow.reservation").review(workers[i]) end
  end
  while keys_offered < #keys_to_offer do
    keys_offered = keys_offered + 1
    local key = keys_to_offer[keys_offered]
    if key.waiting > 0 and not semaphores.lack(key, key.ready) then offer(key) end
  end
end

-- Among the group's ring and those of the workers with room, the lane with the lowest score.
local function next_lane()
  local best, best_id, best_turn
  for i = 0, #workers do
    local sem = workers[i] or group
    if sem.waiting > 0 and (i == 0 or not room.at_worker(sem, "drain")) then
      local id, turn = require("state.ring").first(sem)
      if id and not (best and best_turn < turn) then best, best_id, best_turn = sem, id, turn end
    end
  end
  return best, best_id, best_turn
end

-- Hands on the free slots. Returns whether that was all of them.
local function run()
  while true do
    offer_keys()
    if room.at_group("drain") then return not group.waking end
    local sem, id, turn = next_lane()
    if not sem then return not group.waking end
    if not can_resume() or require("flow.budget").left <= 0 then return false end
    require("flow.resume")(sem, id, turn)
  end
end

-- The end of a call: hands on what it can, and sees to it that no lane is forgotten.
local function finish()
  run()
  local watches_depth = group.max_queue_depth or group.rule and group.rule.max_queue_depth
  local group_is_full = room.at_group("drain")
  if group.waiting > 0 and not group_is_full then require("flow.later").keep(group) end
  local i = 1
  while workers[i] do -- the list can grow
    local worker = workers[i]
    if watches_depth or worker.sample_at then require("flow.depth").sample(worker) end
    if worker.waiting > 0 and not room.at_worker(worker, "drain") then
      local later = require("flow.later")
      if group_is_full then later.delegate(worker) else later.keep(worker) end
    end
    i = i + 1
  end
  for late = keys_offered + 1, #keys_to_offer do
    local key = keys_to_offer[late]
    if not semaphores.lack(key, key.ready) then require("flow.later").keep(key) end
  end
end

return { can_push = can_push, can_resume = can_resume, score = score, enter = enter, run = run, finish = finish }

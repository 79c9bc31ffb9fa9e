-- How lanes that have room, but were not served in this call, are found again.
local group = require("state.group")
local request = require("store.request")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

local ORDER = { group = 1, worker = 2, key = 3, no_key = 3 }

-- Leaves a semaphore's ring to the next call that can push, behind those that earlier calls have left.
local function keep(sem)
  store.score("wake", sem.id, group.calls * 4 + ORDER[sem.level])
  group.waking = true
end

-- Opens the semaphores that earlier calls left, which is all that the scheduler needs.
local function take_up()
  local count = math.ceil(request.budget / 2)
  local left = require("store.sorted").range("wake", math.huge, count + 1)
  for i = 1, math.min(#left, count) do
    store.score("wake", left[i].member, false)
    semaphores.open(left[i].member)
  end
  group.waking = #left > count or nil
end

-- The group is full, and this worker has room. Puts its first lane in the group's ring, unless an
-- older one is there: taking that out opens the worker, and so brings its other lanes into view.
local function delegate(worker)
  local rings = require("state.ring")
  local there = worker.delegate and rings.turn_of(group, worker.delegate)
  local lane, turn
  repeat
    local id
    id, turn = rings.first(worker)
    if not id or there and there < turn then return end
    lane = rings.take(worker, id)
  until lane
  rings.join(lane, group, turn)
  worker.delegate = lane.id
end

return { keep = keep, take_up = take_up, delegate = delegate }

-- Rings. Each semaphore has one: a sorted set of the lanes that wait for it, by turn. A lane with
-- parked jobs is in exactly one, and its record's `ring` says whose: 1 the group's, 2 its worker's
-- or 3 its key's. `flow.schedule` says which it should be.
--
-- In the wider rings, a lane whose weight is above 1 has it as its record's `weight`, and the
-- semaphore's `extra_weight` is the sum of what they have above 1.
local group = require("state.group")
local lanes = require("state.lane")
local limits = require("state.limit")
local store = require("store.buffer")

local NUMBER = { group = 1, worker = 2, key = 3, no_key = 3 }
local LONGEST_READ = 32

-- By semaphore, a ring as this call sees it. `read` is the stored members read so far, each followed
-- by its turn, and `at` the first of them that may still be there. `stored` counts those that
-- remain, and `left` names those that do not. `joined` is the lanes that came in this call, by turn.
local views = {}

local function view(sem)
  local ring = views[sem]
  if not ring then
    ring = { name = "ring:" .. sem.id, read = {}, at = 1, stored = sem.waiting, left = {}, joined = {} }
    views[sem] = ring
  end
  return ring
end

local function first_stored(sem, ring)
  local read = ring.read
  while ring.stored > 0 do
    local id = read[ring.at]
    if not id then
      local from = #read / 2
      local to = from + math.min(from * 3 + 1, LONGEST_READ)
      local found = redis.call("ZRANGE", store.base .. ring.name, string.format("%d", from), string.format("%d", to),
        "WITHSCORES")
      for i = 1, #found, 2 do read[#read + 1], read[#read + 2] = found[i], tonumber(found[i + 1]) end
      -- If the ring was deleted from outside, the count follows it.
      if not found[1] then sem.waiting, ring.stored = #ring.joined, 0 end
    elseif ring.left[id] then
      ring.at = ring.at + 2
    else
      return id, read[ring.at + 1]
    end
  end
end

-- The id and the turn of the lane that has waited longest here, or nil.
local function first(sem)
  local ring = view(sem)
  local id, turn = first_stored(sem, ring)
  local joined = ring.joined[1]
  if joined and not (id and turn < joined.turn) then return joined.id, joined.turn end
  return id, turn
end

local function strike(ring, id)
  ring.left[id] = true
  store.score(ring.name, id, false)
end

-- The semaphore in whose ring a lane is.
local function place_of(lane)
  local number = lane.record.ring
  return number == 3 and lane.key or number == 2 and lane.worker or group
end

local function leave(lane)
  local sem = place_of(lane)
  local ring = view(sem)
  if lane.turn then
    local at = 1
    while ring.joined[at] ~= lane do at = at + 1 end
    table.remove(ring.joined, at)
  else
    strike(ring, lane.id)
    ring.stored = math.max(ring.stored - 1, 0)
  end
  lane.record.ring, lane.turn, sem.waiting = nil, nil, ring.stored + #ring.joined
  if sem.extra_weight or lane.record.weight then
    local extra = (sem.extra_weight or 0) - (lane.record.weight or 1) + 1
    sem.extra_weight, lane.record.weight = sem.waiting > 0 and extra > 0 and extra or nil, nil
  end
end

-- While a lane is in a ring that it joined in this call, it has a `turn`.
local function join(lane, sem, turn)
  local joined = view(sem).joined
  local at = #joined + 1
  while at > 1 and joined[at - 1].turn > turn do joined[at], at = joined[at - 1], at - 1 end
  joined[at], lane.turn, lane.record.ring, sem.waiting = lane, turn, NUMBER[sem.level], sem.waiting + 1
  local weight = sem.lanes and 1 or limits.weight(lane)
  if weight > 1 then lane.record.weight, sem.extra_weight = weight, (sem.extra_weight or 0) + weight - 1 end
end

-- Takes out the lane that `first` named, and returns it; nil if its record says that it is not here.
local function take(sem, id)
  local lane = lanes.open(id)
  if lane.record.ring ~= NUMBER[sem.level] then return strike(view(sem), id) end
  leave(lane)
  return lane
end

-- A lane's turn in this ring, or nil if it is not there.
local function turn_of(sem, id)
  local ring = view(sem)
  for _, lane in ipairs(ring.joined) do
    if lane.id == id then return lane.turn end
  end
  return not ring.left[id] and tonumber(redis.call("ZSCORE", store.base .. ring.name, id)) or nil
end

require("flow.report").before_saving(function()
  for _, ring in pairs(views) do
    for _, lane in ipairs(ring.joined) do store.score(ring.name, lane.id, lane.turn) end
  end
end)

return {
  OF_KEY = NUMBER.key, first = first, take = take, join = join, leave = leave, place_of = place_of, turn_of = turn_of,
}

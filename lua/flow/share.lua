-- Fair shares and weights: the order of the lanes that wait for a worker's or a group's slots.
--
-- Shares. Under a limit, the lane that holds the fewest slots for its weight goes first, which shares
-- slot time with no clock. That number is its level, and its score in the ring is its turn plus STEP
-- for each level. The first release would leave such a lane waiting for days, so levels need format 2.
--
-- Weights. A lane of weight w starts w jobs in the time that its turn takes to come round, evenly
-- spread, which holds at a limit of 1 too. Its `round` is {last = that turn, left = the starts until it}.
local group = require("state.group")
local limits = require("state.limit")
local rings = require("state.ring")
local store = require("store.buffer")

-- In microseconds, as turns are: longer than a lane waits, and short enough for scores to stay exact.
local STEP, HIGHEST_LEVEL = 1e11, 50000

-- By key, how many more slots it holds than when its lanes were last ranked; and those keys.
local changes, changed_keys = {}, {}

local function level_in(score)
  return math.max(0, math.ceil((score - group.turn) / STEP))
end

local function turn_in(score)
  return score - level_in(score) * STEP
end

-- Whether more jobs could run than its limit allows. Behind a rate, with slots to spare, it is starts
-- that are shared.
local function is_scarce(sem)
  return sem.limit > 0 and sem.width > sem.limit and (not limits.rate(sem) or sem.ready + sem.running + 1 >= sem.limit)
end

-- The sum of the weights of the lanes that wait for this semaphore's slots.
local function weight_waiting(sem)
  local sum = sem.waiting + (sem.extra_weight or 0)
  for name in pairs(sem == group and group.workers or {}) do
    local worker = require("state.semaphore").open("w:" .. name)
    sum = sum + worker.waiting + (worker.extra_weight or 0)
  end
  return sum
end

-- Under the group's limit, a tenant has one share however many workers it uses. That counts only the
-- lanes that are ranked alike: one with a lower level would always go first, and keep the others waiting.
local function held_under_group(lane, weight)
  local held = 0
  for name, record in pairs(lane.key.lanes) do
    local other = record.held > 0 and require("state.lane").open_at(lane.key, name)
    if other and not is_scarce(other.worker) and limits.weight(other) == weight then held = held + record.held end
  end
  return held
end

-- The level of a lane that is in no ring.
local function level(lane)
  local key, sem = lane.key, is_scarce(lane.worker) and lane.worker or is_scarce(group) and group
  if not sem or sem ~= group and key.level == "no_key" and group.limit < 0 then return 0 end
  if store.get("semaphores", "format") ~= "2" then return 0 end
  local weight = limits.weight(lane)
  local held = sem == group and held_under_group(lane, weight) or lane.record.held
  local has_its_share = weight > 1 and held >= sem.limit * weight / (weight + weight_waiting(sem))
  return math.min((has_its_share and math.ceil or math.floor)(held / weight), HIGHEST_LEVEL)
end

-- The score of a lane that is in no ring.
local function score(lane, turn)
  local now_at = level(lane)
  if now_at > 0 then group.ranked = true end
  return turn + now_at * STEP
end

-- The turn of a weighted lane that has just been served at the turn `served`.
local function next_turn(lane, served)
  local record, weight = lane.record, limits.weight(lane)
  local round = record.round
  if not round or round.last <= served then round = { last = require("state.turn")(), left = weight } end
  local left = math.min(round.left, weight)
  record.round = weight > 1 and { last = round.last, left = math.max(left - 1, 1) } or nil
  return served + math.ceil((round.last - served) / left)
end

local function note(key, change)
  if not changes[key] then changed_keys[#changed_keys + 1] = key end
  changes[key] = (changes[key] or 0) + change
end

-- Moves up the lanes of the keys that hold fewer slots than they did. One that holds more is found
-- out when it comes first.
local function rank()
  for i = #changed_keys, 1, -1 do
    local key = table.remove(changed_keys, i)
    for name, record in pairs(changes[key] < 0 and key.lanes or {}) do
      local lane = record.ring and record.ring ~= rings.OF_KEY and require("state.lane").open_at(key, name)
      local sem = lane and rings.place_of(lane)
      local before = sem and rings.turn_of(sem, lane.id)
      if before and level_in(before) > 0 then
        rings.leave(lane)
        rings.join(lane, sem, score(lane, turn_in(before)))
      end
    end
    changes[key] = nil
  end
end

return { turn_in = turn_in, score = score, next_turn = next_turn, note = note, rank = rank }

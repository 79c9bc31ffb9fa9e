-- Fair shares and weights: the order of the lanes in a worker's line.
--
-- Shares. Under a limit, the lane that holds the fewest slots for its weight goes first, which shares slot time
-- with no clock. That number is its level. Waiting never overrules it, or long jobs would come to hold every slot.
--
-- Weights. A lane of weight w starts w jobs in the time that its turn takes to come round, evenly spread, which
-- holds at a limit of 1 too. Its `round` is {last = that turn, left = the starts until it}.
local group = require("limits.group")
local lanes = require("backlog.lane")
local whole = require("limits.limit").whole

local HIGHEST_LEVEL = 50000

-- An operator's, or else the function's; nil if the key has neither.
local function key_weight(key)
  return key.extra.weight or key.rule.weight_with and key.extra.answered_weight or nil
end

local function weight(lane)
  return key_weight(lane.key) or lane.worker.rule.weight or 1
end

-- Whether more jobs could run than its size allows. Behind a rate, with slots to spare, it is starts that are shared.
local function is_scarce(limit)
  return limit.size > 0 and limit.width > limit.size and (not limit.rates or limit.used + 1 >= limit.size)
end

-- Under the group's limit, a tenant has one share however many workers it uses. These are the lanes that have it.
local function sharers(lane)
  return lane.key.extra.lanes and #lane.limits == 3 and lanes.of(lane.key, nil, true) or { lane }
end

-- The level of a lane that is in no line.
local function level(lane, its_weight)
  local limit, held = is_scarce(lane.worker) and lane.worker or is_scarce(whole) and whole, lane.used
  if not limit then return 0 end
  -- Only lanes that are ranked alike count: one with a lower level would always go first, and keep the others waiting.
  for _, other in ipairs(limit == whole and sharers(lane) or {}) do
    local is_alike = #other.limits == 3 and not is_scarce(other.worker) and weight(other) == its_weight
    if other ~= lane and is_alike then held = held + other.used end
  end
  local has_its_share = its_weight > 1 and held >= limit.size * its_weight / (its_weight + limit.weights)
  return math.min((has_its_share and math.ceil or math.floor)(held / its_weight), HIGHEST_LEVEL)
end

-- The turn of a lane that has just been served.
local function next_turn(lane)
  local round, its_weight = lane.extra.round, weight(lane)
  if not round or round.last <= lane.turn then round = { last = group.next_turn(), left = its_weight } end
  local left = math.min(round.left, its_weight)
  lane.extra.round = its_weight > 1 and { last = round.last, left = math.max(left - 1, 1) } or nil
  return lane.turn + math.ceil((round.last - lane.turn) / left)
end

return { key_weight = key_weight, weight = weight, sharers = sharers, level = level, next_turn = next_turn }

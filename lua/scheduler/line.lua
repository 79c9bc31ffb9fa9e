-- Lines. A lane that has a job to give waits in one line: the sorted set `line:` and a limit's id. Its score
-- there is its turn, plus a STEP for each level that `scheduler.share` gives it. Most keys have one lane, so the
-- lane that a key's record names is left out of that key's sorted set.
--
-- The group's line has limits instead of lanes: those that have room for the first of their own line. So a full
-- group finds the oldest lane of all with one look, and work that a call leaves undone is found again.
--
-- What is open in this call counts as it is in memory. The sorted sets are read only for the rest.
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local store = require("redis.store")

-- In microseconds, as turns are: longer than a lane waits, and short enough for scores to stay exact.
local STEP = 1e11
local LONGEST_READ = 32

-- By limit: the first lane of its line, and how far its sorted set has been read.
local firsts, readings = {}, {}

local function score(lane)
  return lane.turn + lane.level * STEP
end

-- The first member of a limit's line that is not in the set `open`, and its score; or nil.
local function first_unopened(limit, open)
  local reading = readings[limit] or { members = {}, at = 1, from = 0 }
  readings[limit] = reading
  while true do
    local id = reading.members[reading.at]
    if id and not open[id] then return id, tonumber(reading.members[reading.at + 1]) end
    if id then
      reading.at = reading.at + 2
    elseif reading.ended then
      return nil
    else
      local count = math.min(2 + 3 * reading.from, LONGEST_READ)
      reading.members = redis.call("ZRANGE", store.base .. "line:" .. limit.id, string.format("%d", reading.from),
        string.format("%d", reading.from + count - 1), "WITHSCORES")
      reading.at, reading.from, reading.ended = 1, reading.from + count, #reading.members < 2 * count
    end
  end
end

-- The lane that is first in a limit's line, or nil.
local function first(limit)
  while not firsts[limit] and limit.waiting > 0 do
    local best, open = nil, 0
    if limit.lane then lanes.open(limit.lane) end
    for i = 1, #lanes.opened do
      local lane = lanes.opened[i]
      if lane.line == limit then
        open = open + 1
        if not best or score(lane) < score(best) then best = lane end
      end
    end
    local id, its_score
    if open < limit.waiting then id, its_score = first_unopened(limit, lanes.by_id) end
    -- If the sorted set was deleted from outside, the count follows it.
    if not id then limit.waiting = open end
    if id and not (best and score(best) <= its_score) then best = lanes.open(id) end
    if best and best.line ~= limit then store.score("line:" .. limit.id, id, false) else firsts[limit] = best end
  end
  return firsts[limit]
end

local function count(lane, change)
  local limit, whole, freed = lane.line, limits.whole, limits.freed
  limit.waiting, firsts[limit], freed[#freed + 1] = math.max(limit.waiting + change, 0), nil, limit
  if limit.is_key then return end
  local weight = change * (lane.extra.weight or 1)
  limit.weights, whole.weights = math.max(limit.weights + weight, 0), math.max(whole.weights + weight, 0)
end

-- The lane must have its turn.
local function join(lane, limit, level, weight)
  lane.line, lane.level = limit, level
  if weight > 1 then lane.extra.weight = weight end
  count(lane, 1)
end

local function leave(lane)
  count(lane, -1)
  lane.line, lane.level = nil, nil
  if lane.extra.weight then lane.extra.weight = nil end
end

-- Enters a limit in the group's line with the score of its first lane, or takes it out.
local function list_in_group(limit, its_score)
  local before = limit.extra.listed
  if before == its_score then return end
  limits.whole.waiting = math.max(limits.whole.waiting + (its_score and 1 or 0) - (before and 1 or 0), 0)
  limit.extra.listed = its_score
  store.score("line:g", limit.id, its_score or false)
end

local function save(lane)
  local stored, line = lane.stored or {}, lane.line
  local was_in, is_in = stored.line and stored.line.lane ~= lane.id, line and line.lane ~= lane.id
  if was_in and stored.line ~= line then store.score("line:" .. stored.line.id, lane.id, false) end
  if is_in and (stored.line ~= line or score(stored) ~= score(lane)) then
    store.score("line:" .. line.id, lane.id, score(lane))
  end
end

return {
  score = score, first_unopened = first_unopened, first = first, join = join, leave = leave,
  list_in_group = list_in_group, save = save,
}

-- Kept slots. A lane needs room in all its limits at once, and that may never come by chance: each is taken while
-- it waits for another. So a key keeps its next slots for a lane that has twice been first in a line and stopped
-- elsewhere, or that is first in its line with a job of several slots or a high cost.
--
-- A key keeps slots for one lane, the oldest that asks, and only younger lanes have to leave them free. Age
-- orders all such claims, so they cannot deadlock. `extra.kept` is {lane, turn, slots, cost}.
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local now = require("redis.clock").now

-- Behind a rate, a lane keeps slots idle for at most this share of the time that it has waited.
local SHARE_OF_WAIT = 0.1

-- Whether a pause, a hold, a deep queue or a long wait for a rate stops a lane somewhere other than at this key.
local function is_stopped_for_long(lane, key)
  for _, limit in ipairs(lane.limits) do
    local _, wait = limits.lack(limit, lane.extra)
    local is_long = limit ~= key and wait and wait < math.huge and wait > (now - lane.turn / 1000) * SHARE_OF_WAIT
    if is_long or limit.size == 0 or limit.extra.too_deep then return true end
  end
  return false
end

-- Whether the lane for which a key keeps slots still needs them. If not, the key stops keeping them.
local function stands(key)
  local kept = key.extra.kept
  local lane = lanes.open(kept.lane)
  -- While it waits in the key's own line, the lanes behind it cannot move until it has had room there.
  if lane.turn == kept.turn and (lane.line == key or not is_stopped_for_long(lane, key)) then return true end
  key.extra.kept, limits.freed[#limits.freed + 1] = nil, key
  return false
end

local function ask(key, lane)
  local kept = key.extra.kept
  if key.size < 0 and not key.rates or kept and kept.turn < lane.turn and stands(key) then return end
  key.extra.kept = { lane = lane.id, turn = lane.turn, slots = lane.extra.slots, cost = lane.extra.cost }
end

return { stands = stands, ask = ask }

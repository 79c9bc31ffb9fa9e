-- Which limit is in force on a semaphore, and who set it; -1 is unlimited. Also its rate, and a lane's weight.
local group = require("state.group")

local NO_RULE = {}

-- What the rule says of this semaphore: `limit`, `dynamic` (a function answers), `rate` and so on.
local function rule(sem)
  if sem.level == "key" then return group.rule and group.rule.keys or NO_RULE end
  return sem.rule or NO_RULE
end

-- The limit before any operator, flag or signal.
local function own(sem)
  local declared = rule(sem)
  if declared.rate_with and not (sem.answered_rate or sem.rate) then return 0, "unanswered" end
  if not declared.dynamic then return declared.limit or -1, declared.limit and "constant" or "none" end
  if not sem.answer then return declared.until_answered or 0, "unanswered" end
  return sem.answer, sem.refreshed and "refresh" or "function"
end

local function in_force(sem)
  local limit, source = own(sem)
  if sem.override then limit, source = sem.override, "override" end
  if sem.hold_until and limit ~= 0 then limit, source = 0, "back_off" end
  if sem.flags or sem.health then return require("state.flag").lower(sem, limit, source) end
  return limit, source
end

-- The first of the rates in force, or nil if there is none. `state.rate` knows them all.
local function rate(sem)
  local declared = rule(sem)
  return sem.rate or declared.rate or declared.rate_with and sem.answered_rate or nil
end

-- An operator's, or else the function's; nil if it has neither.
local function key_weight(key)
  return key.weight or key.answered_weight and (group.rule or NO_RULE).weight_with and key.answered_weight or nil
end

-- Its key's, or else its worker's.
local function weight(lane)
  local declared = lane.worker.rule
  return key_weight(lane.key) or declared and declared.weight or 1
end

return { rule = rule, own = own, in_force = in_force, rate = rate, key_weight = key_weight, weight = weight }

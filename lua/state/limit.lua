-- Which limit is in force on a semaphore, and who set it. -1 is unlimited.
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
  if not declared.dynamic then return declared.limit or -1, declared.limit and "constant" or "none" end
  if not sem.answer then return declared.until_answered or 0, "unanswered" end
  return sem.answer, sem.refreshed and "refresh" or "function"
end

local function in_force(sem)
  local limit, source = own(sem)
  if sem.override then limit, source = sem.override, "override" end
  if sem.flags or sem.health then return require("state.flag").lower(sem, limit, source) end
  return limit, source
end

return { rule = rule, own = own, in_force = in_force }

-- Which limit is in force on a semaphore, and who set it. -1 is unlimited.
local limits = {}

-- The share that a ramp allows in each of its equal steps; after the last, the flag is off.
local RAMP = { 1, 2, 5, 10, 25, 50, 100 }
local DEFAULT_CEILING = 100

-- What the rule says of this semaphore: `limit`, `dynamic` (a function answers) and `rate`.
function limits.rule(sem)
  if sem.level ~= KEY then return sem.rule or NO_RULE end
  return sem.id:byte() == 107 and group.rule and group.rule.keys or NO_RULE -- "k:", not "n:"
end

-- The limit before any operator, flag or signal.
function limits.own(sem)
  local rule = limits.rule(sem)
  if not rule.dynamic then return rule.limit or -1, rule.limit and "constant" or "none" end
  if not sem.answer then return 0, "unanswered" end
  return sem.answer, sem.refreshed and "refresh" or "function"
end

-- What 100% means to a worker's defer flag and health signal.
function limits.ceiling(worker)
  local own = limits.own(worker)
  return limits.rule(worker).ceiling or own >= 0 and own or DEFAULT_CEILING
end

-- The percentage that a flag allows now, and when that next changes.
function limits.allowed(flag)
  local ramp = flag.ramp
  if not ramp then return flag.allow end
  local step = math.max(0, math.floor((now - ramp.from) * #RAMP / ramp.over)) + 1
  return RAMP[step], ramp.from + math.ceil(step * ramp.over / #RAMP)
end

local function flag_limit(worker, percent)
  if percent == 0 then return 0 end
  local mapping = limits.rule(worker).mapped and store.get("semaphores", "m" .. worker.id:sub(2))
  if mapping then return decode(mapping)[math.ceil(percent)] end
  return math.max(1, math.ceil(percent * limits.ceiling(worker) / 100 - 1e-9))
end

-- Forgets the overrides, ramps and signals whose time is up.
function limits.expire(sem)
  if sem.override_until and sem.override_until <= now then sem.override, sem.override_until = nil, nil end
  if sem.health and sem.health.expires <= now then sem.health = nil end
  if sem.flags then
    for source, flag in pairs(sem.flags) do
      if not limits.allowed(flag) then
        flag.ramp = nil
        if not flag.drop then sem.flags[source] = nil end
      end
    end
    if not next(sem.flags) then sem.flags = nil end
  end
end

function limits.in_force(sem)
  local limit, source = limits.own(sem)
  if sem.override then limit, source = sem.override, "override" end
  if sem.level ~= WORKER then return limit, source end
  local function lower(to, by)
    if to and to >= 0 and (limit < 0 or to < limit) then limit, source = to, by end
  end
  for _, flag in pairs(sem.flags or NO_RULE) do
    local percent = limits.allowed(flag)
    lower(percent and flag_limit(sem, percent), "flag")
  end
  lower(sem.health and sem.health.limit, "health")
  return limit, source
end

function limits.dropping(worker)
  for _, flag in pairs(worker.flags or NO_RULE) do
    if flag.drop then return true end
  end
  return false
end

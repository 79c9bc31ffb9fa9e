-- What holds a worker below its own limit: defer flags, their ramps, and its health signal.
local limits = require("state.limit")
local now = require("store.clock").now
local store = require("store.buffer")

-- The share that a ramp allows in each of its equal steps; after the last, the flag is off.
local RAMP = { 1, 2, 5, 10, 25, 50, 100 }
local DEFAULT_CEILING = 100

-- What 100% means to a worker's defer flag and health signal.
local function ceiling(worker)
  local own = limits.own(worker)
  return limits.rule(worker).ceiling or own >= 0 and own or DEFAULT_CEILING
end

-- The percentage that a flag allows now, and when that next changes.
local function allowed(flag)
  local ramp = flag.ramp
  if not ramp then return flag.allow, flag.defer and flag.defer.ends end
  local step = math.max(0, math.floor((now - ramp.from) * #RAMP / ramp.over)) + 1
  return RAMP[step] and math.max(RAMP[step], ramp.floor or 0), ramp.from + math.ceil(step * ramp.over / #RAMP)
end

-- A ramp from the lowest share that a flag now allows, which ends after `over`. It is stored as if
-- it had begun earlier, with the steps below that share behind it.
local function new_ramp(worker, over)
  local share, skipped = nil, 0
  for _, flag in pairs(worker.flags or {}) do
    local percent = allowed(flag)
    if percent then share = math.min(percent, share or percent) end
  end
  while share and RAMP[skipped + 2] and RAMP[skipped + 2] <= share do skipped = skipped + 1 end
  local behind = math.ceil(over * skipped / (#RAMP - skipped))
  return { from = now - behind, over = over + behind, floor = share }
end

local function limit_for(worker, percent)
  if percent == 0 then return 0 end
  local mapping = limits.rule(worker).mapped and store.get("semaphores", "m" .. worker.id:sub(2))
  if mapping then return cmsgpack.unpack(mapping)[math.ceil(percent)] end
  return math.max(1, math.ceil(percent * ceiling(worker) / 100 - 1e-9))
end

-- The lowest of `limit` and what the flags and the signal allow, and who set that.
local function lower(worker, limit, source)
  local function consider(other, by)
    if other and other >= 0 and (limit < 0 or other < limit) then limit, source = other, by end
  end
  for _, flag in pairs(worker.flags or {}) do
    local percent = allowed(flag)
    consider(percent and limit_for(worker, percent), "flag")
  end
  consider(worker.health and worker.health.limit, "health")
  return limit, source
end

-- Forgets the defers, the ramps and the signal whose time is up.
local function expire(worker)
  if worker.health and worker.health.expires <= now then worker.health = nil end
  for source, flag in pairs(worker.flags or {}) do
    -- The first release changes `allow` and `drop`, and leaves what is noted of them.
    if flag.defer and flag.defer.allow ~= flag.allow then flag.defer = nil end
    if not flag.drop then flag.drop_by = nil end
    if flag.defer and flag.defer.ends and flag.defer.ends <= now then flag.allow, flag.defer = nil, nil end
    if not allowed(flag) then
      flag.ramp = nil
      if not flag.drop then worker.flags[source] = nil end
    end
  end
  if worker.flags and not next(worker.flags) then worker.flags = nil end
end

-- Whether a flag says to discard the worker's new jobs.
local function dropping(worker)
  for _, flag in pairs(worker.flags or {}) do
    if flag.drop then return true end
  end
  return false
end

return {
  ceiling = ceiling, allowed = allowed, new_ramp = new_ramp, limit_for = limit_for, lower = lower, expire = expire,
  dropping = dropping,
}

-- Holds. A back-off, the failure of an ordered job and a breaker all stop a limit in the same way: its `hold` is
-- {source, ends}, and one without an end lasts until an operator acts.
--
-- A limit whose rule has a breaker also counts its jobs' `failures` in a row. Once it has tripped, it lets one job
-- try at a time, and `trips` says how often it has been held since a job last succeeded.
local limits = require("limits.limit")
local now = require("redis.clock").now

-- A hold that grows stops growing here, unless it began above it.
local LONGEST_GROWN = 600000

-- Stops a limit for that many milliseconds, or without an end. A longer hold stays.
local function begin(limit, source, lasts)
  local hold, ends = limit.extra.hold, lasts and now + lasts
  if lasts == 0 or hold and (not hold.ends or ends and hold.ends >= ends) then return end
  limit.extra.hold = { source = source, ends = ends }
  limits.review(limit)
end

-- Ends a limit's hold, and closes its breaker. Returns whether either stopped anything.
local function lift(limit)
  local extra = limit.extra
  local was_held = (extra.hold or extra.trips) ~= nil
  extra.hold, extra.trips, extra.failures = nil, nil, nil
  limits.review(limit)
  return was_held
end

-- How long the hold is that comes after `times` others in a row.
local function grown(first, times)
  return math.min(first * 2 ^ math.min(times, 40), math.max(first, LONGEST_GROWN))
end

-- Tells a limit's breaker how a job has ended. Jobs that were running when it was held change nothing.
local function count_result(limit, failed)
  local breaker, extra = limit.rule.breaker, limit.extra
  if extra.hold and extra.trips then return end
  if not (failed and breaker) then
    extra.failures, extra.trips = nil, nil
    return limits.review(limit)
  end
  extra.failures = (extra.failures or 0) + 1
  local lasts = grown(breaker.hold, extra.trips or 0)
  extra.keep_until = math.max(extra.keep_until or 0, now + lasts + LONGEST_GROWN)
  if extra.failures < breaker.failures then return end
  extra.trips = (extra.trips or 0) + 1
  begin(limit, "breaker", lasts)
end

return { begin = begin, lift = lift, grown = grown, count_result = count_result }

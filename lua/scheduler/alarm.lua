-- When a lane or a limit next needs a look, though no job comes or goes.
local due = require("limits.due")
local now = require("redis.clock").now
local rates = require("limits.rates")

-- The earlier of two times, either of which may be missing.
local function earlier(a, b)
  return a and b and math.min(a, b) or a or b or nil
end

local function set_timer(kind, of, time)
  if time == of.extra.timer then return end
  of.extra.timer = time
  due.set(kind, of.id, time)
end

local function of_lane(lane)
  local extra = lane.extra
  local max_wait = lane.since and not (lane.for_permits or extra.awaits_chunk) and lane.worker.rule.max_wait
  set_timer("lane", lane, earlier(max_wait and lane.since + max_wait, extra.joins))
end

-- Forgets what has run out, and sets the limit's timer.
local function of_limit(limit, is_idle)
  local extra = limit.extra
  local forgotten = extra.spent and rates.forgotten_at(limit)
  if forgotten and forgotten <= now then extra.spent, forgotten = nil, nil end
  if extra.keep_until and extra.keep_until <= now then extra.keep_until = nil end
  local time = earlier(earlier(extra.review_at, extra.hold and extra.hold.ends), extra.shrink and now)
  if extra.wake_at and (extra.wake_at <= now or limit.waiting == 0) then extra.wake_at = nil end
  time = earlier(time, extra.wake_at)
  set_timer("limit", limit, is_idle and earlier(time, earlier(forgotten, extra.keep_until)) or time)
end

return { of_lane = of_lane, of_limit = of_limit }

-- What stops a job, beyond the room in each of its limits: kept slots, and the window of ready jobs.
local group = require("limits.group")
local keeps = require("scheduler.keep")
local limits = require("limits.limit")
local request = require("redis.request")

local DEFAULT_WINDOW = 1000

-- As `limits.lack`, for a job of a lane with this turn. A newcomer has none, and is the youngest of all.
local function lack(limit, job, turn)
  local kept = limit.extra.kept
  if kept and kept.turn < (turn or math.huge) then
    local why, wait = limits.lack(limit, job, kept)
    if not why or keeps.stands(limit) then return why, wait end
  end
  return limits.lack(limit, job)
end

-- The window reopens once a tenth of it is free, so that it is refilled in batches. Void copies that are still in
-- the queue may take up a second window, and no more.
local function is_window_full()
  local size, ready, extra = group.rule.window or DEFAULT_WINDOW, limits.whole.ready, group.extra
  extra.window_full = ready >= size or extra.window_full and ready > size - size / 10 or nil
  return extra.window_full or ready + (extra.strays or 0) >= 2 * size
end

-- Whether the caller can push to this group's runner.
local function can_push()
  return request.runner ~= nil and request.runner == (group.runner or request.runner)
end

return { lack = lack, is_window_full = is_window_full, can_push = can_push }

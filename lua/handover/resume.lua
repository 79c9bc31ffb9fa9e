-- The work that waits in a group: timers fire, limits that have fallen take back ready jobs, and free slots go to
-- parked ones. It is done before any newcomer is let in, and at the end of every call.
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local now = require("redis.clock").now
local schedule = require("scheduler.schedule")
local serve = require("handover.serve")
local shrink = require("handover.shrink")
local timers = require("handover.timer")

local has_scheduled, has_fired = false, false

-- Returns whether all of it is done.
local function run()
  if not has_fired and group.next_timer and group.next_timer <= now then
    has_fired = true
    timers.fire()
  end
  if limits.overdrawn[1] then shrink.run() end
  -- A key's size decides its lanes' widths, and its weight their levels.
  for i = #limits.revised, 1, -1 do
    for _, lane in ipairs(lanes.of(table.remove(limits.revised, i))) do lanes.changed[#lanes.changed + 1] = lane end
  end
  -- A line that has room is either in the group's line, or has been given room in this call.
  local whole = limits.whole
  has_scheduled = has_scheduled or whole.waiting > 0 or limits.freed[1] ~= nil
    or lanes.changed[1] ~= nil and whole.parked + (whole.was_parked or 0) > 0
  local is_done = not has_scheduled or schedule.run(serve.next_job)
  return is_done and not (group.next_timer and group.next_timer <= now)
end

-- The end of a call. The group is `behind` if work remains that needs only another call.
local function finish()
  local is_done = run()
  if group.extra.behind or not is_done then group.extra.behind = not is_done or nil end
  if has_scheduled then schedule.finish() end
end

return { run = run, finish = finish }

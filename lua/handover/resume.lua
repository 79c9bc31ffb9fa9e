-- The work that waits in a group: timers fire, limits that have fallen take back ready jobs, and free slots go to
-- parked ones. It is done before any newcomer is let in, and at the end of every call.
local back = require("handover.back")
local copies = require("handover.copy")
local front = require("handover.front")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local now = require("redis.clock").now
local overdue = require("handover.overdue")
local parked = require("backlog.parked")
local records = require("backlog.record")
local request = require("redis.request")
local schedule = require("scheduler.schedule")
local shrink = require("handover.shrink")
local start = require("handover.start")
local states = require("backlog.state")
local timers = require("handover.timer")

-- One unit of the budget is a job moved, or this many of its bytes.
local BYTES_PER_UNIT = 8192

local has_scheduled, has_fired = false, false

-- The scheduler has given a lane's next job its slots.
local function serve(lane)
  local job = parked.next_job(lane)
  if not job then return end
  if job.entry then
    request.budget = request.budget - #job.entry / BYTES_PER_UNIT
    records.create(job, lane, parked.pop(lane, job))
  end
  local max_wait, sample = lane.worker.rule.max_wait, lane.worker.extra.sample
  if lane.for_permits then return start.job(job, job.holder) end
  if not job.id then return back.aside(job, "undecodable") end
  if max_wait and job.arrived + max_wait <= now then return overdue.give_up(job) end
  if sample then sample.credit = sample.credit - 1 end
  request.budget = request.budget - 1
  states.move(job, "ready")
  job.waited, job.front = math.max(now - job.arrived, 0), front.take(lane)
  copies.send(job)
end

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
  has_scheduled = has_scheduled or limits.whole.parked > 0 or lanes.changed[1] ~= nil and limits.whole.was_parked > 0
    or limits.freed[1] ~= nil
  local is_done = not has_scheduled or schedule.run(serve)
  return is_done and not (group.next_timer and group.next_timer <= now)
end

-- The end of a call. The group is `behind` if work remains that needs only another call.
local function finish()
  group.extra.behind = not run() or nil
  if has_scheduled then schedule.finish() end
end

return { run = run, finish = finish }

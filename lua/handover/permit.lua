-- A caller asks for a permit, or asks again for one that it is waiting for. A permit is a job with no entry, in a
-- lane for permits. Its caller gives it up with `handover.release`, whether it is waiting or granted.
--   lane, ruled, answers   as in `handover.admit`
--   job, holder            the names of its record and of its lease
--   asks                   its `cost` and its `slots`
--   waits                  whether it is to wait in its lane if there is no room
-- Returns {granted = {job}}, "undeclared" or "moved"; or {no_room}: the milliseconds until it may get in, or 0 if
-- that is not known.
local admit = require("handover.admit")
local due = require("limits.due")
local group = require("limits.group")
local limits = require("limits.limit")
local now = require("redis.clock").now
local records = require("backlog.record")
local request = require("redis.request")
local schedule = require("scheduler.schedule")
local start = require("handover.start")
local states = require("backlog.state")

-- A caller that waits asks again many times in this long. If it has not, its place is given up, or the slots that
-- it was granted meanwhile are.
local SILENCE = 2000

-- The milliseconds until a limit has room, as far as the clock decides that; infinite if it does not.
local function wait_at(limit, permit)
  local why, wait = limits.lack(limit, permit)
  if why ~= "limit" then return wait or 0 end
  local fixed, hold = limit.extra.fixed, limit.extra.hold
  local paused_until = fixed and fixed.limit == 0 and (fixed.ends or math.huge)
  local held_until = hold and (hold.ends or math.huge)
  return (paused_until or held_until) and math.max(paused_until or 0, held_until or 0) - now or math.huge
end

local function refused(lane, permit)
  local longest = 0
  for _, limit in ipairs(lane.limits) do longest = math.max(longest, wait_at(limit, permit)) end
  return { no_room = longest < math.huge and math.ceil(longest) or 0 }
end

local function set_lapse(permit, time)
  if permit.lapses ~= time then due.set("job", permit.name, time) end
  permit.lapses = time
end

local function ask(op)
  local lane, refusal = admit.open(op)
  if refusal then return refusal end
  group.lease = group.lease or request.lease
  local asks = op.asks or {}
  local may_go = admit.lets_in(lane, asks)
  local permit = records.open(op.job)
    or {
      name = op.job, lane = lane.id, holder = op.holder, arrived = now, bare = true, cost = asks.cost,
      slots = asks.slots,
    }
  if permit.state == "running" then
    states.move(permit, "running")
  elseif may_go then
    if lane.line then schedule.end_wait(lane) end
    lane.turn = nil
    start.job(permit, op.holder)
  elseif op.waits then
    if not permit.state then states.move(permit, "parked") end
    -- In steps, so that asking again seldom moves the timer.
    if (permit.lapses or 0) < now + SILENCE / 2 then set_lapse(permit, now + SILENCE) end
    records.touch(permit)
    return refused(lane, permit)
  else
    set_lapse(permit, nil)
    if permit.state then states.move(permit, nil) end
    return refused(lane, permit)
  end
  set_lapse(permit, nil)
  return { granted = { job = permit.name } }
end

return { ask = ask }

-- A running job or a permit has ended, and gives back its slots.
--   job, holder   its record and its claim
--   how           "finished", or "failed" if its runner deals with that; "retry" if the gate is to try it again in
--                 order; "unstarted", "cancelled" or "panicked"; or {back_off = {limit, hold}}
--   cost          what it really cost, if it has said so
-- Returns "lost" if its lease had been reaped. What became of the job then is undone, if it has not run again.
local back = require("handover.back")
local due = require("limits.due")
local front = require("handover.front")
local holds = require("limits.hold")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local rates = require("limits.rates")
local records = require("backlog.record")
local states = require("backlog.state")

-- Tells each limit's rates and breaker about the job.
local function account(lane, job, op)
  local how = op.how
  local failed = how == "failed" or how == "retry" or how == "panicked"
  for i = 1, #lane.limits do
    local limit = lane.limits[i]
    if op.cost and limit.extra.spent then
      rates.correct(limit, math.floor(job.at / 1000), op.cost - (job.cost or 1))
      if limits.is_overdrawn(limit, true) then limit.extra.shrink = true end
      limits.review(limit)
    end
    local counts = failed and limit.rule.breaker or (failed or how == "finished") and limit.extra.failures
    if counts and not lane.for_permits then holds.count_result(limit, failed) end
  end
end

local function release(op)
  local job, how = records.open(op.job), op.how
  if not job or job.holder ~= op.holder then return "lost" end
  local lane, was_running = lanes.open(job.lane), job.state == "running"
  if was_running then
    account(lane, job, op)
    lane.has_ended_a_job = true
    if limits.whole.parked > 0 then front.ends(lane, job) end
  end
  if job.lapses then due.set("job", job.name, nil) end
  local is_over = how == "finished" or how == "failed"
  if job.bare or is_over and was_running then
    states.move(job, nil)
  elseif is_over then
    back.discard(job)
  elseif not was_running and (job.state ~= "aside" or how == "cancelled" or how == "panicked") then
    return "lost"
  elseif how == "unstarted" then
    back.from_aside(job)
    back.to_lane(job, "abandoned")
  elseif how == "retry" then
    back.in_order(job)
  elseif type(how) == "table" then
    back.after_hold(job, limits.open(how.back_off.limit), "back_off", how.back_off.hold)
  else
    back.lost(job, how)
  end
  return was_running and "done" or "lost"
end

return { release = release }

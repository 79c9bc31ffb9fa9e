-- What becomes of a parked job when the scheduler gives it its slots.
local back = require("handover.back")
local copies = require("handover.copy")
local front = require("handover.front")
local now = require("redis.clock").now
local overdue = require("handover.overdue")
local parked = require("backlog.parked")
local records = require("backlog.record")
local request = require("redis.request")
local start = require("handover.start")
local states = require("backlog.state")
local store = require("redis.store")

local function next_job(lane)
  local job = parked.next_job(lane)
  if not job then return end
  if job.entry then records.create(job, lane, parked.pop(lane, job)) end
  if lane.for_permits then return start.job(job, job.holder) end
  copies.charge_for(store.get("entries", job.name) or "")
  local max_wait, sample = lane.worker.rule.max_wait, lane.worker.extra.sample
  if not job.id then return back.aside(job, "undecodable") end
  if max_wait and job.arrived + max_wait <= now then return overdue.give_up(job) end
  if sample then sample.credit = sample.credit - 1 end
  request.budget = request.budget - 1
  states.move(job, "ready")
  job.waited, job.front = math.max(now - job.arrived, 0), front.take(lane)
  copies.send(job)
end

return { next_job = next_job }

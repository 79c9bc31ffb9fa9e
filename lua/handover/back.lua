-- The ways out for a job that is not going to run now: back to its lane, aside for an operator, or away.
local copies = require("handover.copy")
local holds = require("limits.hold")
local lanes = require("backlog.lane")
local now = require("redis.clock").now
local reply = require("redis.reply")
local request = require("redis.request")
local states = require("backlog.state")
local voids = require("handover.void")

local DEFAULT_BACK_OFFS = 25
-- The first hold after an ordered job has failed.
local FIRST_HOLD = 1000

-- No copy of the job that is still about may run, and its last holder has no more say.
local function recall(job)
  copies.withdraw(job)
  if job.fetched then voids.mark_fetched(job.fetched, lanes.open(job.lane), job.queue, "spent") end
  job.fetched, job.waited, job.reason, job.detail = nil, nil, nil, nil
  request.budget = request.budget - 1
end

-- The one way back into a lane. The job has its arrival and its place, so it keeps its age and its order.
local function to_lane(job, event)
  recall(job)
  states.move(job, "parked")
  -- A holder that was only frozen may yet say that it has finished the job.
  if event ~= "recovered" then job.holder = nil end
  if event then reply.add("events", { event, job.lane, job.id or "", "" }) end
end

-- Its copies stay valid, so that a late claim can take it back. The jobs behind an ordered one must not pass it.
local function aside(job, reason, detail)
  local lane = lanes.open(job.lane)
  if lane.key.rule.ordered and reason ~= "waited_too_long" then
    job.stops_key = true
    holds.begin(lane.key, "ordered", nil)
  end
  states.move(job, "aside")
  job.reason, job.detail, request.budget = reason, detail, request.budget - 1
  reply.add("events", { "set_aside", job.lane, job.id or "", reason })
end

-- Takes a job out of those set aside, so that it can be moved on.
local function from_aside(job)
  if job.stops_key then holds.lift(lanes.open(job.lane).key) end
  job.reason, job.detail, job.stops_key = nil, nil, nil
end

local function discard(job)
  from_aside(job)
  recall(job)
  states.move(job, nil)
end

-- A job that has run is to run again, once `limit` has been held for so long.
local function after_hold(job, limit, source, lasts)
  job.back_offs = (job.back_offs or 0) + 1
  holds.begin(limit, source, lasts)
  if job.back_offs <= (lanes.open(job.lane).worker.rule.max_back_offs or DEFAULT_BACK_OFFS) then
    return to_lane(job, "backed_off")
  end
  recall(job)
  aside(job, source == "ordered" and "failed_too_often" or "back_offs_used")
  job.holder = nil
end

local function in_order(job)
  after_hold(job, lanes.open(job.lane).key, "ordered", holds.grown(FIRST_HOLD, job.back_offs or 0))
end

-- A job was lost by its runner or cut short, for this `reason`. It runs again if its rule says so.
local function lost(job, reason)
  local lane = lanes.open(job.lane)
  local recover = lane.worker.rule.recover
  if job.bare then return states.move(job, nil) end
  if lane.key.rule.ordered then return in_order(job) end
  if (job.recoveries or 0) >= (recover or 0) then return aside(job, recover and "recoveries_used" or reason) end
  job.recoveries = (job.recoveries or 0) + 1
  to_lane(job, "recovered")
end

-- Parks a job that was set aside, as a new one. One that has stopped its key is still the first there.
local function replay(job)
  if not job.stops_key then job.place = nil end
  from_aside(job)
  job.arrived, job.recoveries, job.back_offs, job.settled = now, nil, nil, nil
  to_lane(job)
end

return {
  to_lane = to_lane, aside = aside, from_aside = from_aside, discard = discard, after_hold = after_hold,
  in_order = in_order, lost = lost, replay = replay,
}

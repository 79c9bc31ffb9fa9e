-- `max_wait`: jobs that have been parked for too long are set aside.
local back = require("handover.back")
local now = require("redis.clock").now
local parked = require("backlog.parked")
local records = require("backlog.record")
local request = require("redis.request")
local states = require("backlog.state")

-- The first job of a tier has waited too long. If a newer duplicate has taken its place, that one has its own
-- time to wait, and goes to where its own arrival puts it.
local function give_up(job)
  if not job.renewed then return back.aside(job, "waited_too_long") end
  states.leave(job)
  job.arrived, job.place, job.renewed = job.renewed, job.renewed * 1000, nil
  states.move(job, "parked")
  request.budget = request.budget - 1
end

-- Goes through a lane as far as the budget allows.
local function sweep(lane)
  local max_wait = not lane.for_permits and lane.worker.rule.max_wait
  for _, kind in ipairs(max_wait and parked.kinds_of(lane) or {}) do
    while request.budget > 0 do
      local job = parked.first_in(lane, kind)
      if not job or not (job.name or job.entry) or job.arrived + max_wait > now then break end
      give_up(job.name and job or records.create(job, lane, parked.pop(lane, job)))
    end
  end
  parked.stir(lane)
end

return { sweep = sweep, give_up = give_up }

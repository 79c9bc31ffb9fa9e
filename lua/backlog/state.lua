-- The one way in which a job with a record changes its state: "parked", "ready", "running", "aside", or none
-- for its end. Each state has its counts and its indexes, and `at` is the turn at which the job entered it.
local group = require("limits.group")
local lanes = require("backlog.lane")
local names = require("backlog.name")
local now = require("redis.clock").now
local parked = require("backlog.parked")
local records = require("backlog.record")
local request = require("redis.request")
local store = require("redis.store")

-- The member of `running` that is a job's lease. It names the holder, so that an earlier one cannot renew it.
local function lease_of(job)
  return job.name .. "\t" .. job.holder
end

-- Enters a job in its state, or with -1 takes it out.
local function enter(lane, job, change)
  local state = job.state
  if state == "running" then
    store.score(state, lease_of(job), change > 0 and now + request.lease)
  elseif state == "parked" then
    parked.sort_in(lane, job, change)
  else
    store.score(state, job.name, change > 0 and job.at)
    store.score(state .. ":" .. lane.id, job.name, change > 0 and job.at)
  end
  lanes.count(lane, state, change, job)
end

-- Takes a job out of its state, so that its lane or what it asks for can be changed before its next `move`.
local function leave(job)
  if job.state then enter(lanes.open(job.lane), job, -1) end
  job.state = nil
end

local function move(job, state)
  local lane = lanes.open(job.lane)
  leave(job)
  job.state = state
  if state then
    job.at = group.next_turn()
    -- A job that leaves its lane for the first time takes its place there along, in case it comes back.
    local places, tier = job.priority and lane.extra or lane, job.priority or "place"
    local last = places[tier] or 0
    job.place = job.place or state == "parked" and job.at or math.max(last + 1, job.arrived * 1000)
    if state ~= "parked" and job.arrived <= now then places[tier] = math.max(last, job.place) end
    enter(lane, job, 1)
    records.touch(job)
  else
    records.delete(job)
  end
  if job.unique then names.follow(lane, job) end
end

return { lease_of = lease_of, leave = leave, move = move }

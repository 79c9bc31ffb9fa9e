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

-- Enters a job in the indexes of its state, or takes it out.
local function index(lane, job, is_in)
  local state = job.state
  if state == "running" then return store.score(state, lease_of(job), is_in and now + request.lease) end
  if state == "parked" then return parked.sort_in(lane, job, is_in and 1 or -1) end
  store.score(state, job.name, is_in and job.at)
  store.score(state .. ":" .. lane.id, job.name, is_in and job.at)
  if state == "aside" then lanes.count_aside(lane, is_in and 1 or -1) end
end

-- Gives a job another state, or none, in the counts and the indexes. A job that starts keeps its slots throughout.
local function shift(lane, job, to)
  local from = job.state
  if from then index(lane, job, false) end
  job.state = to
  if to then
    job.at = group.next_turn()
    -- A job that leaves its lane for the first time takes its place there along, in case it comes back.
    local places, tier = job.priority and lane.extra or lane, job.priority or "place"
    local last = places[tier] or 0
    job.place = job.place or to == "parked" and job.at or math.max(last + 1, job.arrived * 1000)
    if to ~= "parked" and job.arrived <= now and job.place > last then places[tier] = job.place end
    index(lane, job, true)
  end
  local ready = (to == "ready" and 1 or 0) - (from == "ready" and 1 or 0)
  local running = (to == "running" and 1 or 0) - (from == "running" and 1 or 0)
  if ready ~= 0 or running ~= 0 then lanes.count_held(lane, job, ready, running) end
end

-- Takes a job out of its state, so that its lane or what it asks for can be changed before its next `move`.
local function leave(job)
  shift(lanes.open(job.lane), job, nil)
end

local function move(job, state)
  local lane = lanes.open(job.lane)
  shift(lane, job, state)
  if state then records.touch(job) else records.delete(job) end
  if job.unique then names.follow(lane, job) end
end

return { lease_of = lease_of, leave = leave, move = move }

-- A consumer has taken a job from the queue, and asks whether it may start.
--   lane, ruled, answers   as in `handover.admit`
--   copy       the job's own if it is `stamped`, and otherwise the name under which the consumer would put it back
--   identity   what every delivery of this job has in common
--   holder     the name of this claim, which its lease gets
--   job        the name of its record, if this claim has been granted before and the lease may be gone
--   entries    1 if the job's entry comes along. That of a stamped job comes only if it is asked for
--   asks       what the job asks for, as in an entry
--   failure    why its key, or something that it asks for, could not be computed
--   retry      it has run before, and so is nobody's duplicate
--   parent     the id of the running job that enqueued it
--   accepted   the gate has accepted it before, so nothing turns it away
-- Returns {granted = {job, lane, waited, back_offs, moved}}, with `lane` if that is not the one asked for;
-- {duplicate = id}; "parked", "dropped", "void", "set_aside" or "out_of_memory"; or "needs_entry", "undeclared"
-- or "moved" if it is to come again.
local admit = require("handover.admit")
local back = require("handover.back")
local copies = require("handover.copy")
local entries = require("backlog.entry")
local front = require("handover.front")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local now = require("redis.clock").now
local overflow = require("handover.overflow")
local parked = require("backlog.parked")
local records = require("backlog.record")
local request = require("redis.request")
local resume = require("handover.resume")
local start = require("handover.start")
local states = require("backlog.state")
local store = require("redis.store")
local unique = require("handover.unique")
local voids = require("handover.void")

local NOTHING = {}

local function granted(op, job)
  local moved = op.former or lanes.open(job.lane).worker.extra.moved
  local lane = job.lane ~= op.lane and job.lane or nil
  return { granted = { job = job.name, lane = lane, waited = job.waited, back_offs = job.back_offs, moved = moved } }
end

-- The gate keeps a running job until it ends. By its identity, it knows the job if the runner delivers it again.
local function run(op, job)
  job.fetched, job.identity = op.copy, op.identity
  store.put("jobs", op.identity, job.name)
  start.job(job, op.holder)
  return granted(op, job)
end

-- The gate has the job, but the consumer may never hear so and put its copy back. That copy is void until the
-- consumer says that it has seen this reply.
local function taken(op, lane, job, outcome)
  voids.mark_fetched(op.copy, lane, job.queue, "brief")
  return outcome
end

-- Admits a job that holds no slots. It has a record if the gate knew it, and otherwise `entry` is given.
local function admit_job(op, lane, job, entry, is_later)
  local accepted = op.accepted or not entry
  if not (op.failure or is_later) and admit.lets_in(lane, job) then
    return run(op, entry and records.create(job, lane, entry) or job)
  end
  if not accepted then
    local room, otherwise = 1, nil
    if not op.failure then room, otherwise = overflow.room_to_park(lane, job, 1, false) end
    if otherwise == "dropped" then return overflow.drop(lane, 1) end
    if room == 0 or request.out_of_memory then return "out_of_memory" end
  end
  if entry and (op.failure or job.unique or job.place) then records.create(job, lane, entry) end
  if op.failure then
    back.aside(job, "key_failed", op.failure)
    return taken(op, lane, job, "set_aside")
  elseif job.name then
    states.move(job, "parked")
  else
    parked.append(lane, entry)
    lanes.count_parked(lane, 1)
  end
  return taken(op, lane, job, "parked")
end

-- `earlier` is a run of the same job that has not ended. The runner has brought the job back, so the death of that
-- run's holder must not bring it back as well. The job keeps its age and its place.
local function claim_newcomer(op, lane, earlier)
  if not op.entries then return "needs_entry" end
  local entry = ARGV[op.entry]
  local job = entries.job(entry)
  job.arrived, op.accepted = math.min(job.arrived, now), op.accepted or earlier ~= nil
  if earlier and not earlier.bare then
    earlier.bare, job.arrived, job.renewed = true, earlier.arrived, earlier.renewed
    job.priority, job.back_offs = earlier.priority, earlier.back_offs
    if earlier.lane == lane.id then job.place = earlier.place end
    store.put("entries", earlier.name, false)
    records.touch(earlier)
  end
  if lane.worker.extra.drop and not op.accepted then return overflow.drop(lane, 1) end
  local is_request = job.unique and not (op.stamped or op.retry or op.accepted)
  local is_later = is_request and unique.put_off(lane, job)
  local duplicate = is_request and unique.merge(op, lane, job, entry)
  if duplicate then return duplicate.duplicate == job.id and taken(op, lane, job, duplicate) or duplicate end
  return admit_job(op, lane, job, entry, is_later)
end

local function fits_still(lane)
  for i = 1, #lane.limits do
    if limits.is_overdrawn(lane.limits[i]) then return false end
  end
  return true
end

-- A job that is ready or set aside. The consumer's rule knows best what it needs. Where that has nothing to say,
-- the record stands.
local function claim_known(op, lane, job)
  local asks, its_lane = op.asks or NOTHING, lanes.open(job.lane)
  if job.replaced and job.state == "ready" then
    unique.replace_copy(job, op.copy)
    return taken(op, lane, job, { duplicate = job.id })
  end
  if not op.ruled or its_lane.worker.extra.moved or op.failure and job.lane:find("\t", 1, true) then
    lane, asks, op.failure = its_lane, job, nil
  end
  local is_as_issued = job.state == "ready" and lane == its_lane and asks.cost == job.cost and asks.slots == job.slots
  local came_from_back = not job.front
  copies.withdraw(job, op.copy)
  if is_as_issued and not op.failure and fits_still(lane) then
    local result = run(op, job)
    if came_from_back and limits.whole.parked > 0 then front.earn() end
    return result
  end
  back.from_aside(job)
  states.leave(job)
  if lane ~= its_lane then job.lane, job.place = lane.id, nil end
  job.cost, job.slots, job.holder = asks.cost, asks.slots, nil
  -- A unique job may have its priority from a duplicate.
  if not job.unique then job.priority = asks.priority end
  return admit_job(op, lane, job)
end

local function claim(op)
  local lane, refusal = admit.open(op)
  if refusal and refusal ~= "moved" then return refusal end
  group.lease = request.lease
  if group.extra.handed_back then group.extra.handed_back = nil end
  -- A limit that has fallen takes back its newest ready jobs, not whichever is claimed first.
  if limits.overdrawn[1] then resume.run() end
  local known = (op.stamped or op.job) and store.get("jobs", op.copy)
  if known and not records.is_name(known) and voids.is_fetched(op.copy) then return "void" end
  local name = known or op.job or store.get("jobs", op.identity)
  local job = name and records.open(name) or nil
  if not job then return refusal or claim_newcomer(op, lane) end
  if job.state == "aside" or known and job.state == "ready" then return claim_known(op, lane, job) end
  if job.state ~= "running" then return "void" end
  if job.holder ~= op.holder then return refusal or claim_newcomer(op, lane, job) end
  store.score("running", states.lease_of(job), now + request.lease)
  return granted(op, job)
end

return { claim = claim }

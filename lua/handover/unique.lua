-- Unique jobs. A request whose name is taken is merged into the job that has it, which survives with the higher
-- priority and the earlier time of the two. Under `keep_newest` or a debounce, it also takes the newer arguments.
local back = require("handover.back")
local copies = require("handover.copy")
local group = require("limits.group")
local names = require("backlog.name")
local now = require("redis.clock").now
local records = require("backlog.record")
local request = require("redis.request")
local room = require("scheduler.room")
local states = require("backlog.state")
local store = require("redis.store")

local RANK = { high = 3, normal = 2, low = 1 }

-- Jobs that are to join a lane in the same millisecond get different places.
local function place_at(time)
  return time * 1000 + group.next_turn() % 1000
end

-- Gives a newcomer the time at which it joins its lane, if that is later: it is scheduled `at` a time, or debounced.
local function put_off(lane, job, at)
  local debounce = (lane.worker.rule.unique or {}).debounce
  local joins = math.max(at or 0, debounce and now + debounce or 0)
  if joins > now then job.arrived, job.place, job.asked = joins, place_at(joins), not at and now or nil end
  return joins > now
end

-- When a parked job joins its lane, now that a duplicate has come. Each edit puts a debounced job off again.
local function joining_time(rule, owner, job)
  if not (owner.asked and job.asked) or owner.arrived <= now then return math.min(owner.arrived, job.arrived) end
  return math.min(job.arrived, owner.asked + (rule.max_delay or math.huge))
end

local function take_arguments(owner, lane, job, entry)
  if owner.identity and store.get("jobs", owner.identity) == owner.name then
    store.put("jobs", owner.identity, false)
  end
  owner.lane, owner.id, owner.queue, owner.cost, owner.slots = lane.id, job.id, job.queue, job.cost, job.slots
  owner.identity, owner.back_offs, owner.recoveries = nil, nil, nil
  owner.renewed = owner.arrived <= now and now or nil
  store.put("entries", owner.name, entry)
end

local function merge_into_parked(owner, lane, job, entry)
  local joins = joining_time(lane.worker.rule.unique or {}, owner, job)
  states.leave(owner)
  if entry then take_arguments(owner, lane, job, entry) end
  if RANK[job.priority or "normal"] > RANK[owner.priority or "normal"] then owner.priority = job.priority end
  if joins ~= owner.arrived and owner.arrived > now then owner.arrived, owner.place = joins, place_at(joins) end
  states.move(owner, "parked")
end

-- The copies of a ready job have its old arguments. They are replaced when one is claimed, unless the newer job
-- needs other slots.
local function merge_into_ready(owner, lane, job, entry)
  if entry and (owner.lane ~= lane.id or owner.cost ~= job.cost or owner.slots ~= job.slots
    or owner.queue ~= job.queue) then
    back.to_lane(owner)
    return merge_into_parked(owner, lane, job, entry)
  end
  if entry then take_arguments(owner, lane, job, entry) end
  if RANK[job.priority or "normal"] > RANK[owner.priority or "normal"] then owner.priority = job.priority end
  owner.merged, owner.replaced = true, owner.replaced or entry and true or nil
  records.touch(owner)
end

-- If a newcomer is a duplicate, merges it, and returns {duplicate = the id of the job that will run}.
local function merge(op, lane, job, entry)
  local owner, rule = names.owner(lane, job), lane.worker.rule.unique or {}
  if not owner or owner.id == job.id then return nil end
  local has_started = owner.state ~= "parked" and owner.state ~= "ready"
  -- A run that has begun cannot stand for one that is scheduled for later, or that it asks for itself.
  if has_started and (op.delay or op.parent == owner.id) then
    return store.put("names", names.field_of(lane, job), false)
  end
  if not (has_started or owner.settled) then
    local newer = (rule.keep_newest or rule.debounce) and entry
    if newer and request.out_of_memory then return "out_of_memory" end
    -- A reaped holder that says late that it has finished must not end the job, which now stands for this one too.
    owner.holder = nil
    local merge_into = owner.state == "parked" and merge_into_parked or merge_into_ready
    merge_into(owner, lane, job, newer)
  end
  return { duplicate = owner.id }
end

-- A consumer has fetched a copy with the old arguments. The newer job keeps the slots, and goes to the front of the
-- queue. It is `settled`, so that still newer ones cannot put it off for ever.
local function replace_copy(job, fetched)
  copies.withdraw(job, fetched)
  job.settled = true
  if not room.can_push() or request.congested then return back.to_lane(job) end
  states.move(job, "ready")
  job.front = true
  copies.send(job)
end

return { put_off = put_off, merge = merge, replace_copy = replace_copy }

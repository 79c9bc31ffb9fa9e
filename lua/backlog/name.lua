-- Unique names. The hash `names` maps "WORKER<tab>NAME" to the name of the job's record that has it, or to "@" and
-- the id of a job that has started, for as long as its rule keeps the name taken after that.
--
-- A name whose job is gone counts as free, so damage cannot leave one that swallows every later job.
local due = require("limits.due")
local now = require("redis.clock").now
local records = require("backlog.record")
local store = require("redis.store")

local function field_of(lane, job)
  return lane.worker.id:sub(3) .. "\t" .. job.unique
end

-- The job that has this job's name, or nil. If that has started and left only its name, it has only its `id`.
local function owner(lane, job)
  local field = field_of(lane, job)
  local stored = store.get("names", field)
  if not stored then return nil end
  if stored:sub(1, 1) ~= "@" then return records.open(stored) end
  -- Its time may be up before its timer has fired.
  return (due.time_of("name", field) or 0) > now and { id = stored:sub(2) } or nil
end

local function give(lane, job)
  store.put("names", field_of(lane, job), job.name)
end

-- Follows a job into its new state. It takes its name if that is free, and gives it up when it starts or ends.
local function follow(lane, job)
  local rule, field, state = lane.worker.rule.unique or {}, field_of(lane, job), job.state
  local is_owner = store.get("names", field) == job.name
  local waits = (state == "parked" or state == "ready") and (rule.while_running or not job.settled)
  if state == "running" and rule.lasts and (is_owner or not owner(lane, job)) then job.name_ends = now + rule.lasts end
  if waits or state == "running" and rule.while_running then
    local other = owner(lane, job)
    if not other or other.id == job.id then give(lane, job) end
  elseif (is_owner or state == "running" and not owner(lane, job)) and state ~= "aside"
    and (job.name_ends or 0) > now then
    store.put("names", field, "@" .. job.id)
    due.set("name", field, job.name_ends)
  elseif is_owner then
    store.put("names", field, false)
  end
end

-- The time for which a name stays taken is up.
local function expire(field)
  if (store.get("names", field) or ""):sub(1, 1) == "@" then store.put("names", field, false) end
end

return { field_of = field_of, owner = owner, give = give, follow = follow, expire = expire }

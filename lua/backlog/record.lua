-- The records of jobs. Most parked jobs are only entries in a list. Any other job has a record in the hash
-- `jobs`, and its entry in the hash `entries`, both under a name that starts with "#" and never changes.
--
-- A record is a map, and counts where it differs from its entry. An open one also has its `name`.
--   state, at                   "parked", "ready", "running" or "aside", and the turn at which it entered that state
--   id, queue, arrived          as in its entry. So are `priority`, `cost`, `slots`, `back_offs` and `recoveries`
--   lane, place                 where it belongs
--   copies, sent                its last few copies, and when the latest was given to a process to push
--   confirmed, landed, gone     when a push was confirmed; which copy that was, if not the first; and since when
--                               that has been missing from the queue
--   grace, graces               see `spare` in `handover.void`
--   front, waited               true if it may go to the front of the queue, and how long it was parked
--   holder, fetched, identity   the claim that runs it, the copy that was claimed, and its identity
--   bare, lapses                true if it has no entry, as a permit and a job that its runner has delivered again
--                               have none; and when a permit's caller counts as gone, unless it asks again
--   reason, detail, stops_key   why it was set aside, any error message, and true if it holds its ordered key
--   unique, name_ends           its unique name, and until when that stays taken
--   asked, renewed              when a debounced job was first asked for, and when a newer duplicate took its place
--   merged, replaced, settled   for a ready unique job: a request was merged into it; its copies have older
--                               arguments; and no newer job may replace it again
local group = require("limits.group")
local store = require("redis.store")

local by_name, changed = {}, {}

-- Whether a field of `jobs` is a record's name, or a value there points to a record.
local function is_name(text)
  return text:byte() == 35
end

local function open(name)
  local job = by_name[name]
  if job ~= nil then return job or nil end
  local stored = store.get("jobs", name)
  job = stored and cmsgpack.unpack(stored) or nil
  if job then job.name, by_name[name] = name, job end
  return job
end

-- Has a record written when the call ends.
local function touch(job)
  changed[job.name], by_name[job.name] = job, job
end

-- Gives a job of a lane its name, and keeps its entry. It gets a state from `backlog.state`.
local function create(job, lane, entry)
  job.name, job.lane = string.format("#%d", group.next_turn()), lane.id
  store.put("entries", job.name, entry)
  return job
end

local function delete(job)
  changed[job.name], by_name[job.name] = false, false
  if not job.bare then store.put("entries", job.name, false) end
  if job.identity and store.get("jobs", job.identity) == job.name then store.put("jobs", job.identity, false) end
end

-- Reads these fields of `jobs`, and the records that any of them point to, with two commands. A release asks for its
-- record and then for its identity, which points back at that.
local function prefetch(fields)
  local names, values = {}, store.prefetch("jobs", fields)
  for i = 1, #values do
    if values[i] and is_name(values[i]) and values[i] ~= fields[i - 1] then names[#names + 1] = values[i] end
  end
  if names[2] then store.prefetch("jobs", names) end
end

local function save()
  for name, job in pairs(changed) do
    if job then job.name = nil end
    store.put("jobs", name, job and cmsgpack.pack(job))
  end
end

return {
  is_name = is_name, open = open, touch = touch, create = create, delete = delete, prefetch = prefetch, save = save,
}

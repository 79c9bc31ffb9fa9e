-- Names, for de-duplication. A job takes its name when it parks or becomes ready, unless another has
-- it, and gives it up in the same script that takes it out again. So no name outlasts its job.
--
-- The hash `names` maps "WORKER<tab>NAME" to
--   owner    the id of the job that has the name
--   at       when it took it
--   state    "settled" or "running" once no newer job can take its place
--   newest   the id of a newer job that will go in its place, whose entry is in the hash `newest`
-- and "<tab>LANE<tab>COPY" to the name of a running job. A lane's `named` counts those.
local entries = require("state.entry")
local group = require("state.group")
local limits = require("state.limit")
local now = require("store.clock").now
local store = require("store.buffer")

local function field(lane, name)
  return lane.worker.id:sub(3) .. "\t" .. name
end

local function read(lane, name)
  local stored = store.get("names", field(lane, name))
  return stored and cmsgpack.unpack(stored) or nil
end

local function write(lane, name, record)
  store.put("names", field(lane, name), record and cmsgpack.pack(record) or false)
end

-- The record of a name that counts. Once jobs have been lost to damage, no earlier name does.
local function in_force(lane, name)
  local record = read(lane, name)
  return record and record.at > (group.damaged_at or 0) and record or nil
end

local function unique(lane)
  return limits.rule(lane.worker).unique or {}
end

-- Returns whether the job got the name.
local function take(lane, name, job_id, state)
  if in_force(lane, name) then return false end
  if (read(lane, name) or {}).newest then store.put("newest", field(lane, name), false) end
  write(lane, name, { owner = job_id, at = math.max(now, (group.damaged_at or 0) + 1), state = state })
  return true
end

-- A job that has these `asks` parks, or becomes ready.
local function enter(lane, asks, job_id)
  if not asks.settled or unique(lane).while_running then take(lane, asks.name, job_id, asks.settled and "settled") end
end

-- The entry of the newer job that goes in this one's place, or nil.
local function newer(lane, name, job_id)
  local record = read(lane, name)
  return record and record.owner == job_id and record.newest and store.get("newest", field(lane, name)) or nil
end

-- A job is no longer parked or ready.
local function leave(lane, name, job_id)
  local record = read(lane, name)
  if not record or record.owner ~= job_id or record.state == "running" then return end
  if record.newest then store.put("newest", field(lane, name), false) end
  write(lane, name, nil)
end

local function job_id_of(copy)
  return copy:match(":(.*)")
end

local function running_field(lane, copy)
  return "\t" .. lane.id .. "\t" .. copy
end

-- Of two running jobs with one copy, only the first has a name: a release could not tell them apart.
local function started(lane, name, copy)
  if not unique(lane).while_running or store.get("names", running_field(lane, copy)) then return end
  if take(lane, name, job_id_of(copy), "running") then
    store.put("names", running_field(lane, copy), name)
    lane.record.named = (lane.record.named or 0) + 1
  end
end

local function ended(lane, copy)
  local name = store.get("names", running_field(lane, copy))
  if not name then return end
  store.put("names", running_field(lane, copy), false)
  lane.record.named = lane.record.named > 1 and lane.record.named - 1 or nil
  local record = read(lane, name)
  if record and record.owner == job_id_of(copy) and record.state == "running" then write(lane, name, nil) end
end

-- If another job has this name: its id, and whether the newcomer is to go in its place.
local function rival(lane, name, job_id)
  local record = in_force(lane, name)
  if not record or record.owner == job_id then return nil end
  return record.newest or record.owner, unique(lane).keep_newest and not record.state
end

local function replace(lane, name, entry)
  local record = read(lane, name)
  record.newest = entries.header(entry).job_id
  write(lane, name, record)
  store.put("newest", field(lane, name), entry)
  return record.newest
end

return {
  job_id_of = job_id_of, enter = enter, newer = newer, leave = leave, started = started, ended = ended,
  rival = rival, replace = replace,
}

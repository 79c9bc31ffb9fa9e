-- Unique names. The old `names` had {owner = a job's id, at, newest} for "WORKER<tab>NAME", and for
-- "<tab>LANE<tab>COPY" the name of that running job. The entry of a newer duplicate was in `newest`.
local entries = require("backlog.entry")
local names = require("backlog.name")
local old = require("convert.old")
local store = require("redis.store")

-- One page of the stage that notes in `old:named` which workers have names. Returns whether there was any.
local function step()
  if not old.exists("names") then return false end
  old.scan("names", 8 * old.STEP, function(field, stored)
    store.put("old:named", field:match("^[^\t]*"), "")
    store.put("old:owners", field, stored)
    store.put("old:names", field, false)
  end)
  return true
end

local function of_running(lane, copy)
  return old.take("owners", "\t" .. lane.id .. "\t" .. copy)
end

-- Returns whether a job had its name, and the job and the entry of a newer duplicate that is to run in its place.
local function take(lane, job)
  local field = job.unique and names.field_of(lane, job)
  local record = field and old.decode(old.get("owners", field))
  if not record or record.owner ~= job.id then return false end
  old.take("owners", field)
  local entry = record.newest and old.take("newest", field)
  return true, entry and entries.job(entry), entry
end

return { step = step, of_running = of_running, take = take }

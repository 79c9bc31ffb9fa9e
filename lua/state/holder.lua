-- Holders. The jobs that one call starts share holders, so that a job needs no record and no lease
-- of its own. A holder's record is {since, turn, then for each place a lane and a copy}, and a place
-- whose job has ended has false for both. `turn` is false unless the gate keeps the job's entry, and
-- such a job has a holder to itself.
local lanes = require("state.lane")
local now = require("store.clock").now
local request = require("store.request")
local store = require("store.buffer")

local PLACES = 32
local SINCE, TURN, FIRST_PLACE = 1, 2, 3

-- The holders that this call has opened, and how many places of the last are taken.
local opened, taken = {}, PLACES

local function name_of(index)
  return string.format("%s/%d.%d", request.session, request.number, index - 1)
end

local function extend(name)
  store.score("leases", name, now + request.lease)
  if require("state.group").unproven then store.score("unproven", name, false) end
end

local function save()
  for index = 1, #opened do
    local name = name_of(index)
    store.put("running", name, cmsgpack.pack(opened[index]))
    extend(name)
  end
end

-- Records a job that starts, and keeps `entry` for it if that is given. Returns the job's place
-- among all of this call's: n stands for place n % PLACES, from 0, of holder n / PLACES.
local function add(lane, copy, entry)
  if taken == PLACES or entry then
    if not opened[1] then require("flow.report").before_saving(save) end
    opened[#opened + 1], taken = { now, entry and require("state.turn")() or false, lane.id, copy }, 0
  else
    local record = opened[#opened]
    record[FIRST_PLACE + 2 * taken], record[FIRST_PLACE + 2 * taken + 1] = lane.id, copy
  end
  local place = (#opened - 1) * PLACES + taken
  taken = entry and PLACES or taken + 1
  if entry then
    store.put("entries", name_of(#opened), entry)
    store.put("keepers", copy, name_of(#opened))
  end
  lanes.count(lane, "running", 1)
  return place
end

-- Records a permit that is granted, under the name that its caller gave it.
local function add_permit(name, lane, lease)
  store.put("running", name, cmsgpack.pack({ now, false, lane.id, string.format("%d:permit", now) }))
  store.score("leases", name, now + lease)
  lanes.count(lane, "running", 1)
end

-- Frees the slots of the jobs in these places, and ends the holder with its last job. Returns those
-- jobs, each {lane, copy, since, turn, entry if it was kept}; or nil if there is no such holder.
-- The entries of jobs that are `finished` are not read.
local function vacate(name, places, finished)
  local stored = store.get("running", name)
  if not stored then return nil end
  local record, jobs = cmsgpack.unpack(stored), {}
  for i = 1, #places do
    local at = FIRST_PLACE + 2 * places[i]
    if record[at] then
      local job = { lane = lanes.open(record[at]), copy = record[at + 1], since = record[SINCE] }
      if record[TURN] then
        job.turn, job.entry = record[TURN], not finished and store.get("entries", name)
        store.put("entries", name, false)
        if store.get("keepers", job.copy) == name then store.put("keepers", job.copy, false) end
      end
      if job.lane.record.named then require("state.name").ended(job.lane, job.copy) end
      lanes.count(job.lane, "running", -1)
      jobs[#jobs + 1], record[at], record[at + 1] = job, false, false
    end
  end
  for at = FIRST_PLACE, #record, 2 do
    if record[at] then
      store.put("running", name, cmsgpack.pack(record))
      return jobs
    end
  end
  store.put("running", name, false)
  store.score("leases", name, false)
  return jobs
end

return {
  PLACES = PLACES, SINCE = SINCE, FIRST_PLACE = FIRST_PLACE,
  add = add, add_permit = add_permit, extend = extend, vacate = vacate,
}

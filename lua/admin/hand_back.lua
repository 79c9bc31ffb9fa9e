-- The state Redis's part in handing jobs back to their queues. `src/admin/hand_back.rs` has the whole.
local back = require("handover.back")
local copies = require("handover.copy")
local group = require("limits.group")
local lanes = require("backlog.lane")
local parked = require("backlog.parked")
local records = require("backlog.record")
local states = require("backlog.state")
local voids = require("handover.void")

local MOST_BYTES = 1024 * 1024

-- Sets aside up to `count` of a `lane`'s first jobs, in order and for this `reason`, if they are of this `runner`.
-- Returns {cleared = how many}, or "again" if the first is in a chunk, which the caller is then asked to load.
local function take(op)
  local lane, count, bytes = lanes.open(op.lane), 0, 0
  if (group.runner or op.runner) ~= op.runner then return { cleared = 0 } end
  for _, kind in ipairs(parked.kinds_of(lane)) do
    while count < op.count and bytes < MOST_BYTES do
      local job = parked.first_in(lane, kind)
      if not job then break end
      if not (job.name or job.entry) then return count > 0 and { cleared = count } or "again" end
      if job.entry then
        bytes = bytes + #job.entry
        records.create(job, lane, parked.pop(lane, job))
      end
      states.move(job, "aside")
      job.reason, count = job.id and op.reason or "undecodable", count + 1
    end
  end
  return { cleared = count }
end

-- Forgets the `jobs`, each {record's name, turn}, that have been pushed, unless they have been anywhere else since.
local function forget(op)
  for _, pushed in ipairs(op.jobs) do
    local job = records.open(pushed[1])
    if job and job.state == "aside" and job.at == pushed[2] then back.discard(job) end
  end
  return "done"
end

-- A consumer without the gate runs every copy that it fetches, as it is. So a `copy` in the queue becomes its job's
-- only one, unless the job has newer arguments: then it is parked, to be handed back. Returns "void" if the copy must
-- not run.
local function check(op)
  local job = copies.job_of(op.copy)
  if job and job.state == "ready" and job.replaced then
    back.to_lane(job)
  elseif job and job.state == "ready" then
    for _, copy in ipairs(job.copies) do
      if copy ~= op.copy then copies.void(job, copy) end
    end
    job.copies = { op.copy }
    copies.confirm(op)
  end
  return voids.read(op.copy) and "void" or "done"
end

local function during_hand_back(perform)
  return function(op)
    group.extra.handed_back = true
    return perform(op)
  end
end

return { take = during_hand_back(take), forget = during_hand_back(forget), check = during_hand_back(check) }

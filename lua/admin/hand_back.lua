-- The state Redis's part in handing jobs back to their queues. `src/admin/hand_back.rs` has the whole.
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

-- Returns "void" if the `copy` must not run.
local function check(op)
  return voids.read(op.copy) and "void" or "done"
end

return { take = take, check = check }

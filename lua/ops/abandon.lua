-- The job in a `place` of a `holder` was given up before its end.
--   lane, copy  the job's
--   entry       if it never started, the position in ARGV of its entry
--   kept        whether the gate had kept its entry
-- A job that never started returns to the front of its lane. One that did is recovered if it was kept.
-- Returns "lost" if its lease had been reaped.
local holders = require("state.holder")
local lanes = require("state.lane")
local voids = require("flow.void")

return function(op)
  local jobs = holders.vacate(op.holder, { op.place })
  local job = jobs and jobs[1] or { lane = lanes.open(op.lane) }
  -- A kept entry that is gone was recovered with its lease, or its copy has come again.
  local entry = job.entry or not op.kept and op.entry and ARGV[op.entry]
  if entry then
    voids.mark_spent(op.copy, entry)
    if op.entry then
      require("state.backlog").prepend(job.lane, entry)
      require("flow.report").add("events", { "abandoned", job.lane.id, op.copy, "" })
    else
      require("flow.recover")(job.lane, entry, op.copy)
    end
  end
  return jobs and "done" or "lost"
end

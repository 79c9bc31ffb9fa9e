-- One step of a filtered purge of a `lane`'s jobs of one `priority`. `purge` names it, and `first` is
-- true for its first step.
-- `verdicts` maps "PARKED AT:JOB ID" to whether that job is discarded; the step ends at a job without one.
-- Returns {jobs = how many were discarded, next = "again", "load", "done" or "taken_over" by another purge}.
local backlog = require("state.backlog")
local entries = require("state.entry")
local request = require("store.request")

return function(op)
  local lane, jobs, judged = require("state.lane").open(op.lane), 0, 0
  local record = lane.record
  if backlog.size(lane, op.priority) == 0 then return { jobs = 0, next = "done" } end
  if op.first then record.sifter = op.purge end
  if record.sifter and record.sifter ~= op.purge then return { jobs = 0, next = "taken_over" } end

  local next_step = backlog.sift(lane, op.priority, function(entry)
    local header = entries.header(entry)
    local discard = header ~= nil and op.verdicts[header.parked_at .. ":" .. header.job_id]
    if discard == nil or judged >= request.budget * 4 then return nil end
    jobs, judged = jobs + (discard and 1 or 0), judged + 1
    return discard and "discard" or "keep"
  end)
  if next_step == "done" then record.sifter = nil end
  return { jobs = jobs, next = next_step }
end

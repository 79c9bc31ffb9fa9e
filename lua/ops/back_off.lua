-- The job in a `place` of a `holder` has ended, and asks to run again later.
--   lane, copy, kept   as for `abandon`
--   entry              the position in ARGV of its entry, which counts this back-off
--   semaphore, hold    what to stop, and for how many milliseconds. A longer hold stays
-- Returns "lost" if its lease had been reaped.
local entries = require("state.entry")
local group = require("state.group")
local limits = require("state.limit")
local now = require("store.clock").now
local semaphores = require("state.semaphore")

local DEFAULT_MOST = 25

local function hold(sem, lasts)
  if lasts == 0 then return end
  sem.hold_until = math.max(sem.hold_until or 0, now + lasts)
  semaphores.review(sem)
  -- The ready jobs that this stops come back first, so that the job ends up ahead of them.
  if group.shrink then require("flow.shrink")() end
end

return function(op)
  local jobs = require("state.holder").vacate(op.holder, { op.place })
  local job = jobs and jobs[1] or { lane = require("state.lane").open(op.lane) }
  hold(semaphores.open(op.semaphore), op.hold)
  -- A kept entry that is gone was recovered with its lease, or its copy has come again.
  if job.entry or not op.kept then
    local entry, before = ARGV[op.entry], job.entry and entries.header(job.entry)
    if before then entry = entries.with(entry, entries.header(entry).parked_at, before.recoveries) end
    require("flow.void").mark_spent(op.copy, entry)
    if entries.asks(entry).back_offs > (limits.rule(job.lane.worker).max_back_offs or DEFAULT_MOST) then
      require("flow.aside").add_entry(job.lane, entry, "back_offs_used")
    else
      require("state.backlog").prepend(job.lane, entry)
      require("flow.report").add("events", { "backed_off", job.lane.id, op.copy, "" })
    end
  end
  return jobs and "done" or "lost"
end

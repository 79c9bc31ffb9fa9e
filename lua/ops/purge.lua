-- Discards from the front of each of a `lane`'s tiers the jobs parked up to the `cutoff`.
-- Returns {jobs = how many, next = "again" if more remain, "load" if a chunk must be loaded first, or "done"}.
local backlog = require("state.backlog")
local budget = require("flow.budget")
local entries = require("state.entry")

-- Discarding a job costs this share of the budget that making one ready does.
local DISCARD_COST = 0.2

return function(op)
  local lane, jobs = require("state.lane").open(op.lane), 0
  for _, priority in ipairs(backlog.priorities(lane)) do
    while backlog.size(lane, priority) > 0 do
      if budget.left <= 0 then return { jobs = jobs, next = "again" } end
      if backlog.is_waiting(lane, priority) then
        local chunk = backlog.awaited(lane, priority)
        if chunk and chunk.oldest > op.cutoff then break end
        if not chunk or chunk.asks or chunk.newest > op.cutoff then return { jobs = jobs, next = "load" } end
        backlog.discard_awaited(lane, priority)
        jobs = jobs + chunk.jobs
        budget.spend(1)
      else
        local entry = backlog.peek(lane, priority)
        local header = entry and entries.header(entry)
        if header and header.parked_at > op.cutoff then break end
        if backlog.pop(lane, priority) then jobs = jobs + 1 end
        budget.spend(DISCARD_COST, entry)
      end
    end
  end
  return { jobs = jobs, next = "done" }
end

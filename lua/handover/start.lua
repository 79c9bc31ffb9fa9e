-- A job or a permit that has its slots starts: it spends its cost, and gets a lease.
local lanes = require("backlog.lane")
local rates = require("limits.rates")
local states = require("backlog.state")

local function start(job, holder)
  local was_ready = job.state ~= nil
  states.leave(job)
  job.holder = holder
  states.move(job, "running")
  for _, limit in ipairs(lanes.open(job.lane).limits) do
    if limit.rates then rates.spend(limit, job.cost or 1, was_ready) end
  end
end

return { job = start }

-- A job or a permit that has its slots starts: it spends its cost, and gets a lease.
local lanes = require("backlog.lane")
local rates = require("limits.rates")
local states = require("backlog.state")

local function start(job, holder)
  local was_ready, its_limits = job.state ~= nil, lanes.open(job.lane).limits
  job.holder = holder
  states.move(job, "running")
  for i = 1, #its_limits do
    if its_limits[i].rates then rates.spend(its_limits[i], job.cost or 1, was_ready) end
  end
end

return { job = start }

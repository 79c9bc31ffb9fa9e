-- The jobs in these `places` of a `holder` have ended. Returns "lost" if their lease had been reaped.
local group = require("state.group")
local holders = require("state.holder")

return function(op)
  local jobs = holders.vacate(op.holder, op.places, true)
  if not jobs then return "lost" end
  if group.parked > 0 then require("flow.front").ended(jobs) end
  return "done"
end

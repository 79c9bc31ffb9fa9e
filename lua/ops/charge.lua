-- A running job of a `lane` has found that it costs `more` than its start took, or less if that is negative.
local group = require("state.group")
local review = require("state.semaphore").review

return function(op)
  local lane = require("state.lane").open(op.lane)
  require("flow.start").pay(lane, op.more, false)
  for _, sem in ipairs({ group, lane.worker, lane.key }) do review(sem, true) end
  return "done"
end

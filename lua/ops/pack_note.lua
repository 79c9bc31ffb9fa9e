-- The `chunk` with this id is stored, and is about to lose its expiry. From now on the group answers for it.
local now = require("store.clock").now

-- Longer than the rest of the move takes, even for the largest job.
local TIME_TO_FINISH = 60000

return function(op)
  require("state.move").plan("new:" .. op.chunk, now + TIME_TO_FINISH)
  return "done"
end

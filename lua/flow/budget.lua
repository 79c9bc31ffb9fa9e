-- The call's allowance of work beyond its own operations. What it does not cover is written
-- down, and the caller comes straight back.
local request = require("store.request")

-- One unit is a job moved, or this many of its bytes.
local BYTES_PER_UNIT = 8192

local budget = { left = request.budget }

function budget.spend(units, entry)
  budget.left = budget.left - units - (entry and #entry / BYTES_PER_UNIT or 0)
end

return budget

-- The call's allowance of work beyond its own operations, and what it has to report.
local budget = { left = request.budget }

-- One unit is a job moved, or this many of its bytes.
local BYTES_PER_UNIT = 8192

function budget.spend(entry)
  budget.left = budget.left - 1 - (entry and #entry / BYTES_PER_UNIT or 0)
end

local events = {}
local function report(event, lane_id, copy, detail)
  events[#events + 1] = { event, lane_id, copy, detail or "" }
end

-- The operations, by name.
local ops = {}

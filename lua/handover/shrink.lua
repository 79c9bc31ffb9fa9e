-- After a limit has fallen, the ready jobs that are over it return to their lanes, newest first.
local back = require("handover.back")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local records = require("backlog.record")
local request = require("redis.request")
local sorted = require("redis.sorted")

-- Looking at a job costs this share of the budget that moving it does.
local LOOK = 0.25
local MOST_LANES = 32

local function is_under(job, limit)
  for _, its_limit in ipairs(lanes.open(job.lane).limits) do
    if its_limit == limit then return true end
  end
end

-- Goes through an index of ready jobs, from the turn `from` down. If the budget runs out, returns the next turn.
local function walk(limit, index, from)
  while limits.is_overdrawn(limit, true) do
    if request.budget <= 0 then return from end
    local page = sorted.range(index, from == true and math.huge or from, 0, math.ceil(request.budget))
    if not page[1] then return nil end
    for _, ready in ipairs(page) do
      local job = records.open(ready.member)
      if not limits.is_overdrawn(limit, true) then return nil end
      if job and job.state == "ready" and is_under(job, limit) then
        back.to_lane(job, "returned")
      else
        request.budget = request.budget - LOOK
      end
      from = ready.score - 1
    end
  end
end

-- A key's jobs are found through its lanes, unless those are more than the group's ready jobs or than a call can open.
local function shrink(limit)
  if not limit.is_key or (limit.extra.lanes or 0) > math.min(limits.whole.ready, MOST_LANES) then
    return walk(limit, "ready", limit.extra.shrink)
  end
  for _, lane in ipairs(lanes.of(limit, limit.extra.lanes)) do
    if lane.ready > 0 and walk(limit, "ready:" .. lane.id, true) then return true end
  end
end

-- After a hand-back a ready job stays as it is, because a consumer without the gate may have run it already.
local function run()
  local overdrawn = limits.overdrawn
  while overdrawn[1] do
    local limit = table.remove(overdrawn)
    limit.extra.shrink = not group.extra.handed_back and limit.extra.shrink and shrink(limit) or nil
  end
end

return { run = run }

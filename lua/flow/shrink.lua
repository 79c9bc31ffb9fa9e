-- After a limit falls, the ready jobs over it return to the front of their lanes, newest first,
-- which leaves each lane in its first order. `group.shrink` is the turn that the walk has come to.
local backlog = require("state.backlog")
local budget = require("flow.budget")
local group = require("state.group")
local lanes = require("state.lane")
local overdrawn = require("state.semaphore").overdrawn
local report = require("flow.report")
local sorted = require("store.sorted")
local tickets = require("flow.ticket")

local START = "+inf"

-- Returns false if opening the lane showed that another limit has fallen, so that the walk starts again.
local function look_at(name, turn)
  local ticket = tickets.live(name)
  group.shrink = turn - 1
  local lane = ticket and lanes.open(ticket.lane)
  if group.shrink == START then return false end
  local entry = lane and (overdrawn(group) or overdrawn(lane.worker) or overdrawn(lane.key))
    and tickets.entry_of(name, ticket)
  if entry then
    tickets.close(name, ticket)
    backlog.prepend(lane, entry)
    report.add("events", { "returned", lane.id, name, "" })
  end
  budget.spend(1, entry)
  return true
end

return function()
  while group.shrink and budget.left > 0 do
    local count = math.ceil(budget.left)
    local page = sorted.range("ready", group.shrink == START and math.huge or group.shrink, count, true)
    local finished = #page < count
    for _, ready in ipairs(page) do
      if budget.left <= 0 then return end
      if not look_at(ready.member, ready.score) then
        finished = false
        break
      end
    end
    if finished then group.shrink = nil end
  end
end

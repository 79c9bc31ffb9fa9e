-- Timers: the items of `limits.due` that any call can act on.
local due = require("limits.due")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local names = require("backlog.name")
local now = require("redis.clock").now
local overdue = require("handover.overdue")
local records = require("backlog.record")
local request = require("redis.request")
local states = require("backlog.state")

local FIRE = {}

-- Opening a limit reviews it, and has the scheduler look at its line.
function FIRE.limit(id)
  limits.open(id).extra.timer = nil
end

function FIRE.lane(id)
  local lane = lanes.open(id)
  lane.extra.timer = nil
  overdue.sweep(lane)
end

-- A caller that waited for a permit has fallen silent.
function FIRE.job(name)
  local permit = records.open(name)
  if permit and permit.lapses then states.move(permit, nil) end
end

function FIRE.name(field)
  names.expire(field)
end

-- `group.next_timer` stays in the past while more remain.
local function fire()
  local items
  items, group.next_timer = due.page(due.TIMERS, now, math.max(math.ceil(request.budget / 2), 0))
  for _, item in ipairs(items) do
    due.set(item.kind, item.id, nil)
    if FIRE[item.kind] then FIRE[item.kind](item.id) end
  end
end

return { fire = fire }

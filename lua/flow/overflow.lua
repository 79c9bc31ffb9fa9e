-- What becomes of newcomers that cannot go on: they park, or the rule or a full Redis turns them away.
local group = require("state.group")
local limits = require("state.limit")
local request = require("store.request")

local function held_by_a_limit(lane)
  local blocker = require("flow.room").blocker(lane, "start")
  local source = blocker and select(2, limits.in_force(blocker))
  return blocker ~= nil and source ~= "unanswered" and source ~= "back_off"
end

-- How many of `count` newcomers may park, and what becomes of the others.
local function room_to_park(lane, count, can_refuse)
  local rule, group_rule = limits.rule(lane.worker), limits.rule(group)
  local room = math.min((rule.max_lane_backlog or math.huge) - lane.record.parked,
    (group_rule.max_backlog or math.huge) - group.parked)
  if rule.discard and room == math.huge and held_by_a_limit(lane) then return 0, "dropped" end
  if request.out_of_memory then return 0, "out_of_memory" end
  if room >= count or not (can_refuse or rule.discard) then return count end
  return math.max(0, room), rule.discard and "dropped" or "backlog_full"
end

local function count_dropped(lane, count)
  lane.worker.dropped = (lane.worker.dropped or 0) + count
end

return { room_to_park = room_to_park, count_dropped = count_dropped }

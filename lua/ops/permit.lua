-- A caller asks for a permit, or asks again for one that it is waiting for.
--   lane, ruled, answers  as for `submit`
--   holder                the permit's name
--   cost                  what it takes from a rate, if that is not 1
--   waits                 whether it is to wait in its lane if there is no room
-- Returns "granted" or "undeclared", or {refused}: the milliseconds until it may get in, or 0 if that is not known.
local admit = require("flow.admit")
local group = require("state.group")
local limits = require("state.limit")
local now = require("store.clock").now
local permits = require("flow.permit")
local request = require("store.request")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

-- When this semaphore will have room, as far as the clock decides that; nil if it is not known.
local function room_at(sem)
  local why, source = semaphores.lack(sem, sem.ready), select(2, limits.in_force(sem))
  if why == "rate" then return require("state.rate").next_token(sem) end
  if not why then return now end
  local ends = source == "back_off" and sem.hold_until or source == "override" and sem.override_until
  return sem.limit == 0 and ends and math.max(ends, sem.hold_until or 0) or nil
end

local function retry_after(lane)
  local time = now
  for _, sem in ipairs({ group, lane.worker, lane.key }) do
    local at = room_at(sem)
    if not at then return 0 end
    time = math.max(time, at)
  end
  return time - now
end

return function(op, position)
  local lane = require("state.lane").open(op.lane)
  if admit.undeclared(lane, op) then return "undeclared" end
  if op.answers then admit.take_answers(lane, op.answers, position) end
  group.lease = group.lease or request.lease

  -- A job that is still parked beside a free slot waits for room in the queue, which a permit does not need.
  local may_go = admit.others_are_served() and not require("flow.room").blocker(lane, "start")
  if store.get("running", op.holder) then
    require("state.holder").extend(op.holder)
  elseif may_go then
    permits.leave(lane, op.holder)
    permits.grant(lane, op.holder, op.cost, request.lease)
  else
    if op.waits then permits.wait(lane, op.holder, op.cost) else permits.leave(lane, op.holder) end
    return { refused = retry_after(lane) }
  end
  return "granted"
end

-- Permits: slots for work that is no job. A permit is a holder of its own, under a name that its caller
-- chooses. One that has to wait does so in its lane, and takes every other start there.
--
-- The lane's record has its `waiters`, each {holder, cost, lapses}, oldest first, and they count as
-- parked. `permit_went_last` says whose start is next.
local backlog = require("state.backlog")
local now = require("store.clock").now

-- A caller that waits asks again many times in this long. If it has not, its place is given up, or the
-- slots that it was granted meanwhile are.
local SILENCE = 2000

local function remove(lane, position)
  local record = lane.record
  local waiter = table.remove(record.waiters, position)
  if not record.waiters[1] then record.waiters = nil end
  backlog.count(lane, -1)
  return waiter
end

local function position_of(lane, holder)
  for position, waiter in ipairs(lane.record.waiters or {}) do
    if waiter.holder == holder then return position end
  end
end

local function leave(lane, holder)
  local position = position_of(lane, holder)
  if position then remove(lane, position) end
end

local function wait(lane, holder, cost)
  local record, position = lane.record, position_of(lane, holder)
  if not position then
    record.waiters = record.waiters or {}
    position = #record.waiters + 1
    record.waiters[position] = { holder = holder, cost = cost }
    backlog.count(lane, 1)
  end
  -- In steps, so that asking again seldom moves the key's timer.
  if (record.waiters[position].lapses or 0) < now + SILENCE / 2 then record.waiters[position].lapses = now + SILENCE end
end

local function drop_lapsed(lane)
  for position = #(lane.record.waiters or {}), 1, -1 do
    if lane.record.waiters[position].lapses <= now then remove(lane, position) end
  end
end

local function grant(lane, holder, cost, lease)
  require("flow.start").pay(lane, cost or 1, false)
  require("state.holder").add_permit(holder, lane, lease)
end

-- The lane's turn has come. Returns whether a waiter took it.
local function take_turn(lane)
  local record = lane.record
  local took = record.waiters ~= nil and (not record.permit_went_last or record.parked == #record.waiters)
  local waiter = took and remove(lane, 1)
  if waiter and waiter.lapses > now then grant(lane, waiter.holder, waiter.cost, SILENCE) end
  record.permit_went_last = took and record.parked > 0 or nil
  return took
end

return { leave = leave, wait = wait, drop_lapsed = drop_lapsed, grant = grant, take_turn = take_turn }

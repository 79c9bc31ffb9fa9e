-- Gives a lane its turn: it is first in the ring of `sem`, and the group has room. Its first job
-- becomes ready, and it goes to the back of the line. If its key or its worker turns out to stop
-- it, it waits there instead, and keeps its turn. So it does if its level turns out to have risen.
local backlog = require("state.backlog")
local budget = require("flow.budget")
local entries = require("state.entry")
local group = require("state.group")
local limits = require("state.limit")
local now = require("store.clock").now
local rings = require("state.ring")
local room = require("flow.room")
local schedule = require("flow.schedule")

local function make_ready(lane, entry)
  local worker, header = lane.worker, entries.header(entry)
  local max_wait = limits.rule(worker).max_wait
  if not header then
    require("flow.aside").add_entry(lane, entry, "undecodable")
  elseif max_wait and header.parked_at + max_wait <= now then
    require("flow.aside").add_entry(lane, entry, "waited_too_long")
  else
    worker.credit = worker.credit and worker.credit - 1
    require("flow.issue")(lane, entry, header, { resumed = true, at_front = require("flow.front").take(lane) })
  end
end

local function serve(lane)
  if (lane.record.waiters or lane.record.permit_went_last) and require("flow.permit").take_turn(lane) then
    return budget.spend(1)
  end
  local entry = backlog.pop(lane)
  budget.spend(1, entry)
  if entry then make_ready(lane, entry) end
end

return function(sem, id, score)
  local lane = rings.take(sem, id)
  if not lane then return budget.spend(1) end
  local worker, record = lane.worker, lane.record
  local turn = group.ranked and require("flow.share").turn_in(score) or score
  if room.at_key(lane, turn) or room.at_worker(worker, "drain") or schedule.score(lane, turn) > score then
    budget.spend(1)
    return schedule.enter(lane, turn)
  end

  if worker.reserves and worker.reserves.key == lane.key.id then require("flow.reservation").cancel(worker) end
  worker.served = math.max(worker.served or 0, turn)
  if record.spread and backlog.is_waiting(lane) then
    -- Unless it has waiters to serve, it stays out of line until its chunk is loaded.
    record.permit_went_last = nil
    if not record.waiters then return budget.spend(1) end
  end
  serve(lane)
  if record.parked > 0 then
    schedule.enter(lane, (record.round or limits.weight(lane) > 1) and require("flow.share").next_turn(lane, turn))
  end
end

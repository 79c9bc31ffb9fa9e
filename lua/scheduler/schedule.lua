-- The scheduler: says which lane gets the next free slots.
--
-- A lane gets a turn when it starts to wait, and keeps it until it is served. It waits in the line of the first
-- key that stops it, or else in its worker's. Among the lines whose limits have room, the lane with the lowest
-- score is looked at: from a key's line it moves on, and from a worker's it is served. If only the group stops it,
-- no other lane may pass, so a large job is not starved there either.
local depth = require("scheduler.depth")
local group = require("limits.group")
local keeps = require("scheduler.keep")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local lines = require("scheduler.line")
local now = require("redis.clock").now
local parked = require("backlog.parked")
local request = require("redis.request")
local room = require("scheduler.room")
local share = require("scheduler.share")

-- How often a key is looked at while it keeps slots that its line could use. A pause elsewhere may have ended that.
local KEPT_CHECK = 1000
-- Moving a lane costs this share of the budget that moving a job does.
local MOVE = 0.5

local whole = limits.whole
-- The limits that may have room for the first of their line, as a list and as a set.
local candidates, is_candidate = {}, {}
-- The lane that only the group stops, and whether any waits only for a caller that can push.
local first_at_group, is_behind = nil, false

local function key_that_stops(lane)
  for i = 1, #lane.limits - 2 do
    if room.lack(lane.limits[i], lane.extra, lane.turn) then return lane.limits[i] end
  end
end

local function line_up(lane)
  if lane.line then lines.leave(lane) end
  lane.turn = lane.turn or group.next_turn()
  local key = key_that_stops(lane)
  if key then return lines.join(lane, key, 0, 1) end
  local weight = share.weight(lane)
  lines.join(lane, lane.worker, share.level(lane, weight), weight)
end

-- Gives a lane in its worker's line the level that it has now. Returns whether that is higher.
local function rank(lane)
  local before, weight = lane.level, share.weight(lane)
  lines.leave(lane)
  lines.join(lane, lane.worker, share.level(lane, weight), weight)
  return lane.level > before
end

-- A lane has been served, or has nothing to give. Its keys keep no slots for it any more.
local function end_wait(lane)
  if lane.line then lines.leave(lane) end
  lane.extra.misses = nil
  for i = 1, #lane.limits - 2 do
    local limit = lane.limits[i]
    if limit.extra.kept and limit.extra.kept.lane == lane.id then
      limit.extra.kept, limits.freed[#limits.freed + 1] = nil, limit
    end
  end
end

-- Puts a lane that has changed where it belongs.
local function follow(lane)
  if lane.is_stale then parked.next_job(lane) end
  if lane.parked == 0 or lane.extra.stalled then
    end_wait(lane)
    lane.turn, lane.extra.round = nil, nil
  elseif not lane.line then
    line_up(lane)
  else
    limits.freed[#limits.freed + 1] = lane.line
  end
  if whole.weights == 0 then return end
  for _, other in ipairs(share.sharers(lane)) do
    if other.line == other.worker and other.level > 0 then rank(other) end
  end
end

-- Takes in what has changed since the scheduler last looked. The lists may grow meanwhile.
local function take_in()
  local changed, freed, at = lanes.changed, limits.freed, 1
  while changed[at] do
    if changed[at] ~= changed[at - 1] or changed[at].is_stale then follow(changed[at]) end
    at = at + 1
  end
  for i = #changed, 1, -1 do changed[i] = nil end
  for i = #freed, 1, -1 do
    local limit = freed[i]
    if limit ~= whole and not is_candidate[limit] then
      candidates[#candidates + 1], is_candidate[limit] = limit, true
    end
    freed[i] = nil
  end
end

local function is_full(limit)
  return limit.size >= 0 and limit.used >= limit.size
end

-- The lane with the lowest score among the candidates' lines.
local function oldest()
  local best
  for i = #candidates, 1, -1 do
    local limit = candidates[i]
    local lane = is_candidate[limit] and not is_full(limit) and lines.first(limit)
    if not lane then
      is_candidate[limit] = nil
      table.remove(candidates, i)
    elseif (limit.is_key or not first_at_group) and not (best and lines.score(best) <= lines.score(lane)) then
      best = lane
    end
  end
  return best
end

-- Opens the first limit in the group's line, if its lane comes before this one. Returns whether it did.
local function open_older_than(lane)
  if whole.waiting == 0 or first_at_group or is_full(whole) then return false end
  local id, score = lines.first_unopened(whole, limits.by_id)
  if not id or lane and lines.score(lane) <= score then return false end
  limits.open(id).extra.listed = score
  return true
end

-- A limit has no room for the first of its line. `wait` is the milliseconds until its rates have.
local function stop_at(limit, wait)
  if limit.extra.kept then wait = math.min(wait or KEPT_CHECK, KEPT_CHECK) end
  is_candidate[limit], limit.extra.wake_at = false, wait and wait < math.huge and now + math.ceil(wait) or nil
  for i = #candidates, 1, -1 do
    if candidates[i] == limit then table.remove(candidates, i) end
  end
end

-- A lane was first in a line, and has to wait in another.
local function miss(lane)
  lane.extra.misses = (lane.extra.misses or 0) + 1
  for _, limit in ipairs(lane.extra.misses >= 2 and lane.limits or {}) do
    if limit.is_key then keeps.ask(limit, lane) end
  end
  line_up(lane)
end

local function look_at_key(key, lane)
  local why, wait = room.lack(key, lane.extra, lane.turn)
  if why then
    if lane.extra.slots or lane.extra.cost then keeps.ask(key, lane) end
    return stop_at(key, wait)
  end
  request.budget = request.budget - MOVE
  if not (lane.has_ended_a_job and key.waiting == 1) or lane.extra.misses or lane.extra.round then return miss(lane) end
  -- Only its own jobs have kept it waiting. With its old turn, a tenant would always take its own slot again.
  lines.leave(lane)
  lane.turn, lane.has_ended_a_job = nil, false
  line_up(lane)
end

-- Returns whether the lane is to be served.
local function look_at_worker(worker, lane)
  local why, wait = limits.lack(worker, lane.extra)
  if why == "rate" then return stop_at(worker, wait) end
  if key_that_stops(lane) then
    request.budget = request.budget - MOVE
    return miss(lane)
  end
  if why then return stop_at(worker) end
  local needs_queue = not lane.for_permits
  if needs_queue and (whole.extra.depth or group.rule.max_queue_depth) and not depth.allows(worker) then
    return stop_at(worker, depth.ask(lane) - now)
  end
  if lane.key.used > 0 and (worker.size > 0 or whole.size > 0) and rank(lane) then return false end
  why, wait = limits.lack(whole, lane.extra)
  whole.extra.wake_at = wait and wait < math.huge and now + math.ceil(wait) or nil
  why = why or needs_queue and room.is_window_full()
  is_behind = not why and needs_queue and (request.congested or not room.can_push())
  first_at_group = (why or is_behind) and lane or nil
  return not first_at_group
end

-- Calls `serve` with each lane whose turn has come, to take its next job. Returns whether that was all of them.
local function run(serve)
  first_at_group, is_behind = nil, false
  while true do
    local lane
    repeat -- a lane that is opened brings its limits along
      take_in()
      lane = oldest()
    until not limits.freed[1]
    if request.budget <= 0 and (lane or whole.waiting > 0 and not (first_at_group or is_full(whole))) then
      return false
    elseif open_older_than(lane) then
      request.budget = request.budget - MOVE
    elseif not lane then
      return not is_behind
    elseif lane.line.is_key then
      look_at_key(lane.line, lane)
    elseif look_at_worker(lane.line, lane) then
      end_wait(lane)
      lane.turn, lane.has_ended_a_job = share.next_turn(lane), false
      lanes.changed[#lanes.changed + 1] = lane
      serve(lane)
    end
  end
end

-- The job that a newcomer has to leave room for in a limit, or nil. Where slots are kept, `room.lack` sees to that.
local function ahead_at(limit)
  if limit.extra.kept or is_full(limit) then return nil end
  local lane = limit == whole and first_at_group or limit ~= whole and lines.first(limit)
  return lane and lane.extra or nil
end

-- The end of a call: a line that has room and was not served is left in the group's line.
local function finish()
  for _, limit in ipairs(limits.opened) do -- the list may grow
    if lanes.changed[1] or limits.freed[1] then take_in() end
    local lane = is_candidate[limit] and not is_full(limit) and lines.first(limit)
    if limit ~= whole then lines.list_in_group(limit, lane and lines.score(lane) or nil) end
  end
end

return { run = run, ahead_at = ahead_at, end_wait = end_wait, finish = finish }

-- The end of a call: every open lane and limit is written back, with what follows from it: its width, its place
-- in the indexes, and the time at which it next needs a look. Idle lanes and keys are deleted.
local alarms = require("scheduler.alarm")
local due = require("limits.due")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local lines = require("scheduler.line")
local now = require("redis.clock").now
local parked = require("backlog.parked")
local records = require("backlog.record")
local store = require("redis.store")

local whole = limits.whole

-- How many of a lane's or a key's jobs could run under the key.
local function width_of(counts, key)
  local jobs = counts.parked + counts.ready + counts.running
  return key.size >= 0 and key.size < jobs and key.size or jobs
end

local function save_lane(lane)
  if lane.tiers or lane.is_stale then parked.save(lane) end
  local stored, extra, worker, width = lane.stored, lane.extra, lane.worker, width_of(lane, lane.key)
  worker.width, lane.width = worker.width + width - lane.width, width
  local stays = lane.parked + lane.ready + lane.running > 0 or extra.aside ~= nil
  for i = 1, stays ~= (stored ~= false) and #lane.limits - 2 or 0 do lanes.list_at(lane.limits[i], lane, stays) end
  if lane.line or stored and stored.line then lines.save(lane) end
  if lane.since ~= (stored and stored.since or nil) then store.score("waits", lane.id, lane.since or false) end
  if lane.since or next(extra) then alarms.of_lane(lane) end
  store.put("semaphores", "l:" .. lane.id, stays and lanes.encode(lane))
end

-- A function that holds a backlog at 0, or to a rate, may see no new job. So the resume loop has to ask it: at once
-- if it has never answered.
local function set_asking(limit)
  local rule, extra = limit.rule, limit.extra
  local asking = limit.waiting > 0 and (rule.dynamic and (extra.answer or 0) == 0 or rule.rate_with) or nil
  if asking == extra.asking then return end
  extra.asking = asking
  local has_answered = select(2, limits.own(limit)) ~= "unanswered"
  due.set("ask", limit.id, asking and now + (has_answered and group.rule.ask_every or 0))
end

-- Returns whether the key is to stay in Redis. `keys` lists those that have a backlog or a control.
local function settle_key(key, is_idle)
  local extra, was_stored = key.extra, key.was_parked ~= false
  local width = key.id:byte(2) == 58 and width_of(key, key) or 0 -- further keys have the same jobs again
  whole.width, key.width = whole.width + width - key.width, width
  local stays = not is_idle or (extra.controlled or extra.spent or extra.keep_until or extra.hold) ~= nil
  if stays ~= was_stored then group.keys = group.keys + (stays and 1 or -1) end
  if key.parked ~= (key.was_parked or 0) or key.parked == 0 and extra.shown ~= extra.controlled then
    if extra.shown or extra.controlled then extra.shown = key.parked == 0 and extra.controlled or nil end
    store.score("keys", key.id, (key.parked > 0 or extra.shown) and key.parked or false)
  end
  return stays
end

local function save_limit(limit)
  local extra = limit.extra
  local is_idle = limit.is_key and not (limit.lane or extra.lanes)
  if next(extra) then alarms.of_limit(limit, is_idle) end
  if limit.waiting > 0 or extra.asking then set_asking(limit) end
  if limit.parked == 0 then limit.weights = 0 end
  if limit.parked == 0 and (extra.kept or extra.sample_at or extra.too_deep) then
    extra.kept, extra.sample_at, extra.too_deep = nil, nil, nil
  end
  local stays = not limit.is_forgotten or limit.rule.declared or limit.parked + limit.ready + limit.running > 0
  if limit.is_key then stays = settle_key(limit, is_idle) end
  store.put("semaphores", limit.id, stays and limits.encode(limit))
end

local function all()
  records.save()
  for _, lane in ipairs(lanes.opened) do save_lane(lane) end -- the list may grow
  for i = #limits.opened, 1, -1 do save_limit(limits.opened[i]) end -- the group's is the first, and sums the keys'
  local extra = group.extra
  local next_look = (extra.behind or extra.sweep) and 0 or math.min(group.next_timer or math.huge,
    extra.next_chore or math.huge, whole.ready + whole.running > 0 and (extra.next_visit or 0) or math.huge)
  store.put("semaphores", "due", next_look < math.huge and string.format("%d", next_look))
  group.calls = group.calls + 1
  group.save()
end

return { all = all }

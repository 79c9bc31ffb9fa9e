-- The end of a call: every open semaphore is written back, with what follows from it: its width,
-- its place in the indexes, and the time at which it next needs a look.
--
-- Returns whether the caller can make progress by calling again at once, and the time of the
-- group's next timer if this call moved it.
local group = require("state.group")
local key_record = require("state.key_record")
local limits = require("state.limit")
local now = require("store.clock").now
local report = require("flow.report")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

local function set_timer(sem)
  local may_need_one = sem.timer or sem.override_until or sem.refilled or sem.keep_until or sem.flags or sem.health
    or sem.rate or sem.hold_until or sem.sample_at or sem.lanes and sem.parked > 0
  local timer = may_need_one and require("flow.timer").next_for(sem) or nil
  if timer ~= sem.timer then
    sem.timer, report.timers_moved = timer, true
    store.score("timers", sem.id, timer or false)
  end
end

-- A function that holds a backlog at 0, or to a rate, may see no admissions, so the resume loop has
-- to ask it: at once if it has never answered.
local function set_asking(sem)
  local rule = limits.rule(sem)
  local ask = sem.waiting > 0 and (rule.dynamic and (sem.answer or 0) == 0 or rule.rate_with) or nil
  if ask ~= sem.asking then
    local has_answered = select(2, limits.own(sem)) ~= "unanswered"
    store.score("asking", sem.id, ask and now + (has_answered and group.rule.ask_every or 0) or false)
    sem.asking = ask
  end
end

-- A width is the lesser of a key's limit and its jobs, and the wider ones are sums of those.
local function total_lanes(key)
  local limit, oldest = key.limit >= 0 and key.limit or math.huge, nil
  for name, record in pairs(key.lanes) do
    local width = math.min(limit, record.parked + record.held)
    if width ~= record.width then
      local worker = semaphores.open("w:" .. name)
      worker.width, record.width = worker.width + width - record.width, width
    end
    if record.since and not (oldest and oldest < record.since) then oldest = record.since end
    if record.parked + record.held == 0 then key.lanes[name] = nil end
  end
  local width = math.min(limit, key.parked + key.ready + key.running)
  group.width, key.width = group.width + width - key.width, width
  if oldest ~= key.since then
    key.since = oldest
    store.score("waits", key.id, oldest or false)
  end
end

-- Returns whether the key is to stay in Redis.
local function settle_key(key)
  total_lanes(key)
  if key.keep_until and key.keep_until <= now then key.keep_until = nil end
  set_timer(key)
  local stays = next(key.lanes) or key.override or key.rate or key.refilled or key.keep_until or key.hold_until
    or key.weight
  local listed = stays and key.parked or nil
  if listed ~= key.listed then
    key.listed = listed
    store.score("keys", key.id, listed or false)
  end
  return stays
end

local function write(sem, encode)
  if sem.waiting > 0 or sem.asking then set_asking(sem) end
  local id = sem.id
  sem.id, sem.level = nil, nil
  store.put("semaphores", id, encode and encode(sem) or false)
end

-- When the resume loop should next come, or nil.
local function due(more)
  if more or group.waking then return now end
  local beat = group.ready + group.running > 0 and (group.next_beat or now) or math.huge
  local time = math.min(group.next_timer or beat, group.next_void or beat, group.next_move or beat, beat)
  return time < math.huge and time or nil
end

return function()
  for _, saver in ipairs(report.savers or {}) do saver() end
  for _, key in ipairs(semaphores.keys) do write(key, settle_key(key) and key_record.encode) end
  for _, worker in ipairs(semaphores.workers) do
    if worker.parked == 0 then
      worker.served, worker.delegate, worker.reserves, worker.sample_at, worker.too_deep = nil, nil, nil, nil, nil
    end
    set_timer(worker)
    write(worker, not worker.forgotten and cmsgpack.pack)
  end
  set_timer(group)
  if group.parked == 0 then group.ranked = nil end

  local timer_before = group.next_timer
  if report.timers_moved then group.next_timer = require("store.sorted").lowest("timers") end
  local more = group.shrink or group.sweep or group.next_timer and group.next_timer <= now
    or group.waking and require("flow.schedule").can_resume()
  local due_at = due(more)
  store.put("semaphores", "due", due_at and string.format("%d", due_at) or false)
  group.calls = group.calls + 1
  write(group, cmsgpack.pack)
  return more and true or nil, group.next_timer ~= timer_before and group.next_timer or nil
end

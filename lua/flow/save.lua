-- The end of a call: every semaphore that it loaded is written back, with what follows from it:
-- its width, its place in the indexes, and the time at which it next needs a look.
local save = {}

-- The workers whose job queue the caller is to measure, with that queue's name.
local depth_wanted = {}
local SAMPLE_EVERY = 500
local timers_moved = false

local capped = semaphores.capped

-- Updates a key's lanes and widths. Returns when its first job will have waited too long.
local function total_lanes(key)
  local oldest, overdue
  for name, lane in pairs(key.lanes) do
    local worker = lane.path and lane.path[WORKER] or semaphores.get("w:" .. name)
    local width = capped(key.limit, lane.parked + lane.held)
    worker.width, lane.width = worker.width + width - lane.width, width
    if lane.parked > 0 then
      if not lane.since then lane.since = entries.header(lanes.peek(lane) or "") or now end
      local max_wait = limits.rule(worker).max_wait
      oldest, overdue = earlier(oldest, lane.since), earlier(overdue, max_wait and lane.since + max_wait)
    elseif lane.held == 0 then
      key.lanes[name] = nil
    end
    lane.id, lane.path = nil, nil
  end
  local width = capped(key.limit, key.parked + key.ready + key.running)
  group.width, key.width = group.width + width - key.width, width
  if oldest ~= key.since then
    key.since = oldest
    store.score("waits", key.id, oldest or false)
  end
  return overdue
end

-- Asks for the queue's depth if that alone keeps a backlog waiting, and notes when to ask again.
local function sample_depth(worker)
  if worker.waiting == 0 or lanes.refusal(worker, DRAIN) ~= "queue_depth" then
    worker.sample_at = nil
  elseif not wake.can_push() then
    worker.sample_at = now + SAMPLE_EVERY
  elseif (worker.sample_at or 0) <= now then
    local lane = lanes.first_in_ring(worker)
    local _, _, _, queue = entries.header(lane and lanes.peek(lane) or "")
    depth_wanted[#depth_wanted + 1] = { worker.id:sub(3), queue or "" }
    worker.sample_at = now + SAMPLE_EVERY
  end
end

local function next_change(sem, idle)
  local time = sem.override_until
  if sem.refilled then
    local rate = rates.of(sem)
    if idle then
      time = earlier(time, math.ceil(sem.refilled) + HAND_OVER)
    elseif sem.waiting > 0 and semaphores.refusal(sem) == "rate" then
      time = earlier(time, rates.next_token(sem, rate))
    end
  end
  if sem.level == WORKER then
    time = earlier(earlier(time, sem.health and sem.health.expires), sem.sample_at)
    for _, flag in pairs(sem.flags or NO_RULE) do time = earlier(time, select(2, limits.allowed(flag))) end
  end
  return idle and earlier(time, sem.keep_until) or time
end

local function schedule(sem, overdue, idle)
  local timer = earlier(next_change(sem, idle), overdue)
  if timer ~= sem.timer then
    sem.timer, timers_moved = timer, true
    store.score("timers", sem.id, timer or false)
  end
  -- A function that holds a backlog at 0 sees no admissions, so it has to be asked.
  local ask = sem.waiting > 0 and (sem.answer or 0) == 0 and limits.rule(sem).dynamic
  if ask and not sem.asking then
    store.score("asking", sem.id, now + group.rule.ask_every)
  elseif sem.asking and not ask then
    store.score("asking", sem.id, false)
  end
  sem.asking = ask or nil
end

local function write_semaphore(sem)
  local id = sem.id
  store.put("semaphores", id, semaphores.close(sem))
end

local function save_key(key, overdue)
  local idle = not next(key.lanes)
  if key.keep_until and key.keep_until <= now then key.keep_until = nil end
  schedule(key, overdue, idle)
  if idle and not (key.override or key.rate or key.refilled or key.keep_until) then
    if key.listed then store.score("keys", key.id, false) end
    return store.put("semaphores", key.id, false)
  end
  if key.listed ~= key.parked then
    key.listed = key.parked
    store.score("keys", key.id, key.parked)
  end
  write_semaphore(key)
end

-- Whether this caller can make progress by calling again at once.
function save.more()
  return (group.waking and wake.can_push() or group.shrink or group.sweep
    or group.next_timer and group.next_timer <= now) and true or false
end

-- When the resume loop should next come.
local function due()
  if group.waking or save.more() then return now end
  local held = group.ready + group.running > 0
  return earlier(earlier(group.next_timer, group.next_void), held and (group.next_beat or now) or nil)
end

local function loaded_at(level)
  local list = {}
  for _, sem in pairs(loaded) do
    if sem.level == level then list[#list + 1] = sem end
  end
  return list
end

-- Returns the time of the next timer if this call moved it, for the caller to come back then.
function save.all()
  for _, worker in ipairs(loaded_at(WORKER)) do sample_depth(worker) end
  local keys, overdue = loaded_at(KEY), {}
  for i, key in ipairs(keys) do overdue[i] = total_lanes(key) end
  wake.save()
  for i, key in ipairs(keys) do save_key(key, overdue[i]) end
  for _, worker in ipairs(loaded_at(WORKER)) do
    schedule(worker)
    if worker.forgotten then store.put("semaphores", worker.id, false) else write_semaphore(worker) end
  end
  schedule(group)
  local before = group.next_timer
  if timers_moved or before and before <= now then group.next_timer = store.lowest("timers") end
  store.put("semaphores", "format", digits(FORMAT))
  local due_at = due()
  store.put("semaphores", "due", due_at and digits(due_at) or false)
  group.calls = group.calls + 1
  write_semaphore(group)
  store.flush()
  return group.next_timer ~= before and group.next_timer or nil
end

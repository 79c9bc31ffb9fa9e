-- Timers: when the clock alone next changes something for a semaphore.
local group = require("state.group")
local limits = require("state.limit")
local now = require("store.clock").now
local semaphores = require("state.semaphore")

-- How often a key is looked at while a reservation keeps its lanes from a free slot. A release
-- that knows no reservations may end one without looking at the key.
local RESERVED_CHECK = 1000

-- The earlier of two times, either of which may be missing.
local function earlier(a, b)
  return a and b and math.min(a, b) or a or b
end

local function for_rate(sem, idle)
  local rates = require("state.rate")
  if idle then return rates.forgotten_at(sem) end
  return sem.waiting > 0 and semaphores.lack(sem, sem.ready) == "rate" and rates.next_token(sem) or nil
end

local function for_key(key)
  local idle = not next(key.lanes)
  local time = earlier(key.refilled and for_rate(key, idle), idle and key.keep_until or nil)
  for name, record in pairs(key.lanes) do
    local max_wait = record.since and not record.stalled and limits.rule(semaphores.open("w:" .. name)).max_wait
    time = earlier(time, max_wait and record.since + max_wait)
    for _, waiter in ipairs(record.waiters or {}) do time = earlier(time, waiter.lapses) end
  end
  if key.waiting > 0 and not semaphores.lack(key, key.ready) then
    time = earlier(time, key.timer and key.timer > now and math.min(key.timer, now + RESERVED_CHECK)
      or now + RESERVED_CHECK)
  end
  return time
end

-- When this semaphore next needs a look, or nil.
local function next_for(sem)
  local control_ends = earlier(earlier(sem.override_until, sem.hold_until), sem.rate and sem.rate.ends)
  if sem.lanes then return earlier(control_ends, for_key(sem)) end
  local time = earlier(control_ends, sem.refilled and for_rate(sem, false))
  time = earlier(earlier(time, sem.health and sem.health.expires), sem.sample_at)
  for _, flag in pairs(sem.flags or {}) do time = earlier(time, select(2, require("state.flag").allowed(flag))) end
  return time
end

local function set_aside_overdue(lane, max_wait)
  local backlog, budget = require("state.backlog"), require("flow.budget")
  for _, priority in ipairs(backlog.priorities(lane)) do
    while backlog.size(lane, priority) > 0 and budget.left > 0 and not backlog.is_waiting(lane, priority) do
      local header = require("state.entry").header(backlog.peek(lane, priority) or "")
      if header and header.parked_at + max_wait > now then break end
      local entry = backlog.pop(lane, priority)
      budget.spend(1, entry)
      if entry then require("flow.aside").add_entry(lane, entry, header and "waited_too_long" or "undecodable") end
    end
  end
end

-- Opens the semaphores whose time has come, which reviews them. `group.next_timer` stays in the
-- past while more remain.
local function fire()
  local count = math.ceil(require("store.request").budget / 2)
  local due = require("store.sorted").range("timers", now, count + 1)
  for i = 1, math.min(#due, count) do
    local sem = semaphores.open(due[i].member)
    sem.timer = due[i].score
    for name, record in pairs(sem.lanes or {}) do
      if record.waiters then require("flow.permit").drop_lapsed(require("state.lane").open_at(sem, name)) end
      local max_wait = record.parked > 0 and limits.rule(semaphores.open("w:" .. name)).max_wait
      if max_wait then set_aside_overdue(require("state.lane").open_at(sem, name), max_wait) end
    end
  end
  if #due <= count then group.next_timer = nil end
  require("flow.report").timers_moved = true
end

return { next_for = next_for, fire = fire }

-- The audit: what must be true of a group's stored state between any two calls. Each question
-- is one consistent look, and returns the faults that it found.
local group = require("state.group")
local lanes = require("state.lane")
local now = require("store.clock").now
local request = require("store.request")
local room = require("flow.room")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

local call, base = redis.call, store.base
local faults = {}

local function fault(id, text)
  faults[#faults + 1] = { id, text }
end

local function expect(what, id, stored, found)
  if stored ~= found then fault(id, what .. " is " .. tostring(stored) .. ", but should be " .. tostring(found)) end
end

local function is_in(name, member)
  return call("ZSCORE", base .. name, member) ~= false
end

-- Whether something rightly keeps the lanes in this semaphore's ring waiting.
local function holds_its_ring(sem)
  if sem == group then return room.at_group("drain") end
  if sem.level == "worker" then
    return room.at_worker(sem, "drain") or sem.delegate and is_in("ring:g", sem.delegate)
  end
  local id, turn = require("state.ring").first(sem)
  return not id or room.at_key(lanes.open(id), turn)
end

-- Until pending work is done, slots may be free or overdrawn.
local function is_busy(sem)
  return group.sweep or sem.timer and (sem.timer <= now or require("state.limit").rate(sem))
    or group.waking and is_in("wake", sem.id)
end

-- Whether lanes wait here for a slot that is free, and that nothing is going to hand on.
local function is_forgotten(sem)
  return sem.waiting > 0 and not is_busy(sem) and not holds_its_ring(sem)
end

local function audit_semaphore(sem)
  expect("the count of waiting lanes", sem.id, sem.waiting, call("ZCARD", base .. "ring:" .. sem.id))
  if is_forgotten(sem) then fault(sem.id, "a slot is free beside a backlog") end
  if semaphores.overdrawn(sem) and not group.shrink and not is_busy(sem) then
    fault(sem.id, "more jobs are ready than may start")
  end
  expect("the timer", sem.id, tonumber(call("ZSCORE", base .. "timers", sem.id)), sem.timer)
end

local function audit_lane(lane)
  local id, record = lane.key.id, lane.record
  local backlog = require("state.backlog")
  for _, priority in ipairs(backlog.PRIORITIES) do
    local parked, sifted, is_spread_as_noted = backlog.lengths(lane, priority)
    if not is_spread_as_noted then fault(id, "a lane's head or chunks are not what its record says") end
    expect("the parked count", id, backlog.size(lane, priority), parked)
    expect("the sifted count", id, backlog.sifted(lane, priority), sifted)
  end
  for number, sem in ipairs({ group, lane.worker, lane.key }) do
    expect("the lane's place in the ring of " .. sem.id, id, is_in("ring:" .. sem.id, lane.id), record.ring == number)
  end
  if not backlog.is_waiting(lane) then expect("being in a ring", id, record.ring ~= nil, record.parked > 0) end
end

-- A page of keys, and their lanes' counts for the caller to add up:
-- {faults, calls, cursor, {{lane, parked, held, width}, ...}, {{key, width}, ...}}.
local function keys()
  local cursor, page = unpack(call("HSCAN", KEYS[1], request.cursor, "COUNT", request.count))
  local counts, widths = {}, {}
  for i = 1, #page, 2 do
    local id = page[i]
    if id:match("^[kn]:") then
      local key, parked, held = semaphores.open(id), 0, 0
      audit_semaphore(key)
      for name, record in pairs(key.lanes) do
        local lane = lanes.open_at(key, name)
        audit_lane(lane)
        parked, held = parked + record.parked, held + record.held
        counts[#counts + 1] = { lane.id, record.parked, record.held, record.width }
      end
      expect("the parked count", id, key.parked, parked)
      expect("the count of ready and running jobs", id, key.ready + key.running, held)
      expect("the backlog in the index", id, tonumber(call("ZSCORE", base .. "keys", id)), key.parked)
      widths[#widths + 1] = { id, key.width }
    end
  end
  return { faults, group.calls, cursor, counts, widths }
end

-- The group and the workers named in the request: {faults, calls}.
local function totals()
  if store.get("semaphores", "unfinished") then
    fault("g", "a call failed halfway, and the next one that Redis allows will finish it")
  end
  audit_semaphore(group)
  local sums = { parked = 0, ready = 0, running = 0 }
  for _, id in ipairs(request.semaphores) do
    local worker = semaphores.open(id)
    audit_semaphore(worker)
    for state, sum in pairs(sums) do sums[state] = sum + worker[state] end
  end
  for state, sum in pairs(sums) do expect("the " .. state .. " count", "g", group[state], sum) end
  expect("the ready count", "g", group.ready, call("ZCARD", base .. "ready"))
  local holders = call("HLEN", base .. "running")
  expect("the count of leases", "g", call("ZCARD", base .. "leases"), holders)
  if holders > group.running or holders == 0 then expect("the running count", "g", group.running, holders) end
  expect("the count of jobs set aside", "g", group.aside, call("ZCARD", base .. "aside"))
  expect("the count of void copies in the queue", "g", group.strays or 0, call("ZCARD", base .. "strays"))
  if group.parked + group.ready + group.running == 0 and not group.damaged_at then
    expect("the count of names with no job", "g", call("HLEN", base .. "names") + call("HLEN", base .. "newest"), 0)
  end
  local kept = call("HLEN", base .. "entries") - group.ready - group.aside
  if kept < 0 or kept > holders then
    fault("g", "the entries kept do not match the ready, running and set-aside jobs")
  end
  return { faults, group.calls }
end

-- What the lanes should add up to: {{semaphore, parked, held, width}, ...}.
local function sums()
  local list = {}
  for i, id in ipairs({ "g", unpack(request.semaphores) }) do
    local sem = semaphores.open(id)
    list[i] = { id, sem.parked, sem.ready + sem.running, sem.width }
  end
  return list
end

return { keys = keys, totals = totals, sums = sums, is_forgotten = is_forgotten }

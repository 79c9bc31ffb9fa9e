-- The audit: what must be true of a group's stored state between any two calls. Each question
-- is one consistent look, and returns the faults that it found.
local faults = {}

local function expect(what, id, stored, found)
  if stored ~= found then
    faults[#faults + 1] = { id, what .. " is " .. tostring(stored) .. ", but should be " .. tostring(found) }
  end
end

local function audit_semaphore(sem)
  expect("the count of waiting lanes", sem.id, sem.waiting, call("ZCARD", base .. "ring:" .. sem.id))
  -- Until pending work is done, slots may be free or overdrawn.
  local busy = group.sweep or sem.timer and (sem.timer <= now or rates.of(sem))
    or group.waking and call("ZSCORE", base .. "wake", sem.id)
  if sem.waiting > 0 and not busy and not lanes.refusal(sem, DRAIN) then
    faults[#faults + 1] = { sem.id, "a slot is free beside a backlog" }
  end
  if semaphores.over(sem) and not group.shrink and not busy then
    faults[#faults + 1] = { sem.id, "more jobs are ready than may start" }
  end
  expect("the timer", sem.id, tonumber(call("ZSCORE", base .. "timers", sem.id)), sem.timer)
end

local function audit_lane(lane)
  local id = lane.path[KEY].id
  local sifted = call("LLEN", base .. "sifted:" .. lane.id)
  expect("the parked count", id, lane.parked, call("LLEN", base .. "lane:" .. lane.id) + sifted)
  expect("the sifted count", id, lane.sifted or 0, sifted)
  for level, sem in ipairs(lane.path) do
    expect("the lane's place in the ring of " .. sem.id, id,
      call("ZSCORE", base .. "ring:" .. sem.id, lane.id) ~= false, lane.ring == level)
  end
  expect("being in a ring", id, lane.ring ~= nil, lane.parked > 0)
end

-- A page of keys, and their lanes' counts for the caller to add up:
-- {faults, calls, cursor, {{lane, parked, held, width}, ...}, {{key, width}, ...}}.
function questions.audit_keys()
  local page, counts, widths = call("HSCAN", KEYS[1], request.cursor, "COUNT", request.count), {}, {}
  for i = 1, #page[2], 2 do
    local id = page[2][i]
    if id:match("^[kn]:") then
      local key, parked, held = semaphores.get(id), 0, 0
      audit_semaphore(key)
      for name in pairs(key.lanes) do
        local lane = lanes.get(lanes.id(name, key))
        audit_lane(lane)
        parked, held = parked + lane.parked, held + lane.held
        counts[#counts + 1] = { lane.id, lane.parked, lane.held, lane.width }
      end
      expect("the parked count", id, key.parked, parked)
      expect("the count of ready and running jobs", id, key.ready + key.running, held)
      expect("the backlog in the index", id, tonumber(call("ZSCORE", base .. "keys", id)), key.parked)
      widths[#widths + 1] = { id, key.width }
    end
  end
  return { faults, group.calls, page[1], counts, widths }
end

-- The group and the workers named in the request: {faults, calls}.
function questions.audit_totals()
  audit_semaphore(group)
  local sums = { parked = 0, ready = 0, running = 0 }
  for _, id in ipairs(request.semaphores) do
    local worker = semaphores.get(id)
    audit_semaphore(worker)
    for state, sum in pairs(sums) do sums[state] = sum + worker[state] end
  end
  for state, sum in pairs(sums) do expect("the " .. state .. " count", "g", group[state], sum) end
  expect("the ready count", "g", group.ready, call("ZCARD", base .. "ready"))
  local holders = call("HLEN", base .. "running")
  expect("the count of leases", "g", call("ZCARD", base .. "leases"), holders)
  if holders > group.running or holders == 0 then expect("the running count", "g", group.running, holders) end
  expect("the count of jobs set aside", "g", group.aside, call("ZCARD", base .. "aside"))
  local kept = call("HLEN", base .. "entries") - group.ready - group.aside
  if kept < 0 or kept > holders then
    faults[#faults + 1] = { "g", "the entries kept do not match the ready, running and set-aside jobs" }
  end
  return { faults, group.calls }
end

-- What the lanes should add up to: {{semaphore, parked, held, width}, ...}.
function questions.audit_sums()
  local list = {}
  for i, id in ipairs({ "g", unpack(request.semaphores) }) do
    local sem = semaphores.get(id)
    list[i] = { id, sem.parked, sem.ready + sem.running, sem.width }
  end
  return list
end

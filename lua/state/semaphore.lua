-- Semaphores: "g" is the group's, "w:NAME" a worker's, "k:KEY" a key's, and "n:NAME" stands in
-- for the key of a worker's jobs that have none. Each is loaded once per call and saved at its end.
local semaphores = {}
local loaded = { g = group }

-- The semaphores whose rings are still to be walked, by level.
local to_wake, waking = { {}, {}, {} }, {}

function semaphores.wake(sem)
  if sem.waiting > 0 and not waking[sem] then
    waking[sem] = true
    local list = to_wake[sem.level]
    list[#list + 1] = sem
  end
end

-- Why one more job cannot take a slot here: "limit", "rate" or nil.
function semaphores.refusal(sem)
  if sem.limit >= 0 and sem.ready + sem.running >= sem.limit then return "limit" end
  local rate = rates.of(sem)
  if rate and sem.ready >= rates.tokens(sem, rate) then return "rate" end
end

-- Whether more jobs are ready here than may start.
function semaphores.over(sem)
  if sem.ready == 0 then return false end
  if sem.limit >= 0 and sem.ready + sem.running > sem.limit then return true end
  local rate = rates.of(sem)
  return rate ~= nil and sem.ready > rates.tokens(sem, rate)
end

-- Brings a semaphore up to date with its controls and the clock, and notes the work that follows.
-- Its ring is always looked at: time alone makes room, and saving it will reset its timer.
function semaphores.review(sem, changed)
  limits.expire(sem)
  if sem.refilled then rates.settle(sem) end
  local before = sem.limit
  sem.limit = limits.in_force(sem)
  semaphores.wake(sem)
  if (changed or sem.limit ~= before) and semaphores.over(sem) then group.shrink = "+inf" end
end

-- The lesser of a limit and a number of jobs.
function semaphores.capped(limit, jobs)
  return limit >= 0 and limit < jobs and limit or jobs
end

-- Most keys have one lane and no control. Such a key is stored as nine values in a row, which is
-- quicker than a map to read and write. Every other record is a map, and stays one.
local function open_key(id, parked, ready, running, waiting, limit, answer, since, worker_name, ring)
  if type(parked) == "table" then
    parked.id, parked.level, parked.as_map = id, KEY, true
    return parked
  end
  local key = {
    id = id, level = KEY, parked = parked or 0, ready = ready or 0, running = running or 0, waiting = waiting or 0,
    limit = limit or -1, width = 0, answer = answer or nil, since = since or nil, listed = parked, lanes = {},
  }
  if worker_name then
    key.width = semaphores.capped(limit, parked + ready + running)
    key.lanes[worker_name] = {
      parked = parked, held = ready + running, width = key.width, since = key.since, ring = ring or nil,
      id = nil, path = nil,
    }
  end
  return key
end

-- The stored form of a semaphore, which is no use afterwards. A new field of a key or a lane must
-- be named here, so that a key that has it is stored as a map.
function semaphores.close(sem)
  local name, lane = next(sem.lanes or NO_RULE)
  if name and not (next(sem.lanes, name) or sem.as_map or sem.override or sem.rate or sem.refilled or sem.timer
    or sem.generation_set or sem.asking or lane.sifted or lane.sifter) then
    return pack(sem.parked, sem.ready, sem.running, sem.waiting, sem.limit, sem.answer or false, sem.since or false,
      name, lane.ring or false)
  end
  sem.id, sem.level, sem.as_map = nil, nil, nil
  return pack(sem)
end

function semaphores.get(id)
  local sem = loaded[id]
  if sem then return sem end
  local stored = store.get("semaphores", id)
  if id:byte() == 119 then -- "w:"
    sem = stored and decode(stored) or { parked = 0, ready = 0, running = 0, waiting = 0, width = 0, limit = -1 }
    sem.id, sem.level = id, WORKER
  else
    sem = stored and open_key(id, decode(stored)) or open_key(id)
  end
  loaded[id] = sem
  semaphores.review(sem)
  return sem
end

semaphores.review(group)

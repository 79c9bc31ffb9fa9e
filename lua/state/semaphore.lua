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

function semaphores.get(id)
  local sem = loaded[id]
  if sem then return sem end
  local stored = store.get("semaphores", id)
  sem = stored and decode(stored) or { parked = 0, ready = 0, running = 0, waiting = 0, width = 0, limit = -1 }
  sem.id, sem.level = id, id:byte() == 119 and WORKER or KEY -- "w:"
  if sem.level == KEY then sem.lanes = sem.lanes or {} end
  loaded[id] = sem
  semaphores.review(sem)
  return sem
end

semaphores.review(group)

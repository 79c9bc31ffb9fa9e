-- Semaphores: "g" is the group's, "w:NAME" a worker's, "k:KEY" a key's, and "n:NAME" stands in
-- for the key of a worker's jobs that have none. A call opens each once, and `flow.save` writes it back.
--
-- An open semaphore is its stored record with two more fields: `id`, and `level`, which is
-- "group", "worker", "key" or "no_key".
local group = require("state.group")
local key_record = require("state.key_record")
local limits = require("state.limit")
local now = require("store.clock").now
local store = require("store.buffer")

-- The open semaphores: by id, and in the order of opening.
local by_id, workers, keys = { g = group }, {}, {}

-- The keys that may have room for a lane in their ring. The scheduler works through this list.
local keys_to_offer = {}

-- The one definition of room. Says why a job cannot have a slot here, "limit" or "rate", if
-- `ahead` other jobs that are not yet running must have theirs first. nil means that it can.
local function lack(sem, ahead)
  if sem.limit >= 0 and ahead + sem.running >= sem.limit then return "limit" end
  if not limits.rate(sem) then return nil end
  local put_by = ahead >= sem.ready and sem.extra_cost or 0
  if ahead + put_by >= require("state.rate").tokens(sem) then return "rate" end
end

-- Whether more jobs are ready here than may start.
local function overdrawn(sem)
  return sem.ready > 0 and lack(sem, sem.ready - 1) ~= nil
end

-- Brings a semaphore up to date with its controls and the clock, and notes the work that follows.
local function review(sem, changed)
  if sem.override or sem.layers then require("state.override").expire(sem) end
  if sem.rate and sem.rate.ends and sem.rate.ends <= now then sem.rate, changed = nil, true end
  if sem.hold_until and sem.hold_until <= now then sem.hold_until = nil end
  if sem.flags or sem.health then require("state.flag").expire(sem) end
  if sem.refilled then require("state.rate").settle(sem) end
  local before = sem.limit
  sem.limit = limits.in_force(sem)
  if (changed or sem.limit ~= before) and overdrawn(sem) then group.shrink = "+inf" end
  if sem.lanes and sem.waiting > 0 then keys_to_offer[#keys_to_offer + 1] = sem end
end

-- Loads and reviews a semaphore, unless it is open. A key brings its lanes' workers along.
local function open(id)
  local sem = by_id[id]
  if sem then return sem end
  local stored, kind = store.get("semaphores", id), id:sub(1, 1)
  if kind == "w" then
    sem = stored and cmsgpack.unpack(stored)
      or { parked = 0, ready = 0, running = 0, waiting = 0, width = 0, limit = -1 }
    sem.id, sem.level, workers[#workers + 1] = id, "worker", sem
  else
    sem = key_record.decode(stored)
    sem.id, sem.level, keys[#keys + 1] = id, kind == "k" and "key" or "no_key", sem
    for name in pairs(sem.lanes) do open("w:" .. name) end
  end
  by_id[id] = sem
  review(sem)
  return sem
end

review(group)

return {
  workers = workers, keys = keys, keys_to_offer = keys_to_offer,
  open = open, review = review, lack = lack, overdrawn = overdrawn,
}

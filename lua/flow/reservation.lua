-- Where workers share a key, a lane needs its key and its worker to have room in the same call.
-- That may never happen: another worker's lane takes the key's slot while this worker is full, and
-- another lane takes this worker's slot while the key is full.
--
-- So a lane that its worker has passed over, or that needs a new sample of its queue, reserves a slot
-- of its key when one comes free, and keeps it while it waits for the wider ones. Nothing waits the
-- other way round, so this cannot deadlock. A worker has one reservation, its oldest such lane's, so
-- at most one slot idles for it:
-- `worker.reserves` is {key, turn}, and `worker.served` is the latest turn that it has served.
local limits = require("state.limit")
local now = require("store.clock").now
local room = require("flow.room")
local semaphores = require("state.semaphore")

-- Behind a rate, a lane keeps a slot idle for at most this share of the time that it has waited.
local SHARE_OF_WAIT = 0.1

-- Whether the worker's next slot is near enough to keep a key's waiting.
local function in_force(worker)
  local why = room.at_worker(worker, "drain")
  if why == "rate" then
    local rate = limits.rate(worker)
    return rate.period / rate.count <= (now - worker.reserves.turn / 1000) * SHARE_OF_WAIT
  end
  return why == nil or why == "limit" and worker.limit > 0 or why == "queue_depth" and not worker.too_deep
end

-- How many of a key's slots are reserved by lanes older than `turn`; or by any, without one.
local function ahead_of(key, turn)
  local count = 0
  for name, record in pairs(key.lanes) do
    local worker = semaphores.open("w:" .. name)
    local reserves = worker.reserves
    if reserves and reserves.key == key.id and reserves.turn < (turn or math.huge) and record.parked > 0
      and in_force(worker) then
      count = count + 1
    end
  end
  return count
end

-- Has the scheduler look at the reserved key, whose other lanes may now be free to go.
local function offer_key(worker)
  local key = semaphores.open(worker.reserves.key)
  if key.waiting > 0 then table.insert(semaphores.keys_to_offer, key) end
  return key
end

-- A lane that its key allows again has moved to its worker's ring.
local function consider(lane, turn)
  local worker = lane.worker
  local may_lose_its_key = turn <= (worker.served or 0) or room.at_worker(worker, "drain") == "queue_depth"
  if not may_lose_its_key or worker.reserves and worker.reserves.turn < turn then return end
  if worker.reserves then offer_key(worker) end
  worker.reserves = { key = lane.key.id, turn = turn }
end

local function cancel(worker)
  offer_key(worker)
  worker.reserves = nil
end

-- Ends a reservation whose lane is empty, or is stopped by its key after all.
local function review(worker)
  local record = offer_key(worker).lanes[worker.id:sub(3)]
  if not record or record.parked == 0 or record.ring == require("state.ring").OF_KEY then
    worker.reserves = nil
  end
end

return { ahead_of = ahead_of, consider = consider, cancel = cancel, review = review }

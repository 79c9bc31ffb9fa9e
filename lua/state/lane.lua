-- Lanes. A lane's id is "WORKER" or "WORKER<tab>KEY". An open lane has its `id`, the semaphores of
-- its `worker` and its `key`, and its `record`, which is stored inside the key's.
local group = require("state.group")
local semaphores = require("state.semaphore")

local by_id = {}

local function open(id)
  local lane = by_id[id]
  if lane then return lane end
  local tab = id:find("\t", 1, true)
  local name = tab and id:sub(1, tab - 1) or id
  local key = semaphores.open(tab and "k:" .. id:sub(tab + 1) or "n:" .. id)
  local record = key.lanes[name] or { parked = 0, held = 0, width = 0 }
  lane = { id = id, worker = semaphores.open("w:" .. name), key = key, record = record }
  key.lanes[name], by_id[id] = record, lane
  return lane
end

-- The lane that a worker has at a key.
local function open_at(key, worker_name)
  return open(key.level == "key" and worker_name .. "\t" .. key.id:sub(3) or worker_name)
end

-- Adds to a lane's jobs that are "parked", "ready" or "running".
local function count(lane, state, change)
  local worker, key, record = lane.worker, lane.key, lane.record
  group[state], worker[state], key[state] = group[state] + change, worker[state] + change, key[state] + change
  if state == "parked" then
    record.parked = record.parked + change
  else
    record.held = record.held + change
    if change < 0 and key.waiting > 0 then table.insert(semaphores.keys_to_offer, key) end
    if group.ranked and key.parked > 0 then require("flow.share").note(key, change) end
  end
end

-- Counts a job that becomes ready, or with -1 ceases to be, and what it has put by from the rates.
local function count_ready(lane, change, cost)
  count(lane, "ready", change)
  if not (cost or group.extra_cost) then return end
  for _, sem in ipairs({ group, lane.worker, lane.key }) do
    local extra = (sem.extra_cost or 0) + change * math.max((cost or 1) - 1, 0)
    sem.extra_cost = sem.ready > 0 and extra > 0 and extra or nil
  end
end

return { open = open, open_at = open_at, count = count, count_ready = count_ready }

-- Lanes and rings. A lane's id is "WORKER" or "WORKER<tab>KEY". Its jobs are one list, its counts
-- live in its key's record, and while it has jobs it is in the ring of one semaphore.
--
-- A filtered purge moves the jobs that it keeps to a second list, `sifted`, which then is the
-- front of the lane, until the purge has been through the rest and joins the two.
local lanes = {}
local open_lanes = {}

-- How far a job wants to go: to start, to the queue, or to the queue from the backlog.
local START, QUEUE, DRAIN = 1, 2, 3

function lanes.id(worker_name, key)
  return key.id:byte() == 107 and worker_name .. "\t" .. key.id:sub(3) or worker_name -- "k:"
end

function lanes.get(id)
  local lane = open_lanes[id]
  if lane then return lane end
  local tab = id:find("\t", 1, true)
  local name = tab and id:sub(1, tab - 1) or id
  local key = semaphores.get(tab and "k:" .. id:sub(tab + 1) or "n:" .. id)
  lane = key.lanes[name] or { parked = 0, held = 0, width = 0 }
  key.lanes[name] = lane
  lane.id, lane.path = id, { group, semaphores.get("w:" .. name), key }
  open_lanes[id] = lane
  return lane
end

-- Adds to the `parked`, `ready` or `running` count of a lane's three semaphores.
function lanes.count(lane, state, change)
  local worker, key = lane.path[WORKER], lane.path[KEY]
  group[state], worker[state], key[state] = group[state] + change, worker[state] + change, key[state] + change
  if state == "parked" then lane.parked = lane.parked + change else lane.held = lane.held + change end
end

function lanes.max_queue_depth()
  return group.max_queue_depth or group.rule and group.rule.max_queue_depth
end

-- Whether a sample of the job queue's depth lets this worker's backlog drain.
function lanes.may_drain(worker)
  if not lanes.max_queue_depth() then return true end
  return worker.credit ~= nil and worker.credit > 0 and worker.credit_until > now
end

-- Why this semaphore stops a job on its way to `goal`, or nil.
function lanes.refusal(sem, goal)
  return semaphores.refusal(sem)
    or goal >= QUEUE and sem.window_full and "window"
    or goal == DRAIN and sem.level == WORKER and not lanes.may_drain(sem) and "queue_depth"
    or nil
end

-- The narrowest semaphore that stops this lane, and why.
function lanes.blocker(lane, goal)
  for level = KEY, GROUP, -1 do
    local why = lanes.refusal(lane.path[level], goal)
    if why then return lane.path[level], why end
  end
end

-- A number that grows with every use, and is about the time in microseconds.
function lanes.next_turn()
  group.turn = math.max(group.turn + 1, now * 1000)
  return group.turn
end

function lanes.join(lane, sem)
  call("ZADD", base .. "ring:" .. sem.id, digits(lanes.next_turn()), lane.id)
  lane.ring, sem.waiting = sem.level, sem.waiting + 1
end

function lanes.leave(lane)
  local sem = lane.path[lane.ring]
  call("ZREM", base .. "ring:" .. sem.id, lane.id)
  lane.ring, sem.waiting = nil, sem.waiting - 1
end

-- The lane whose turn it is in a semaphore's ring.
function lanes.first_in_ring(sem)
  local id = call("ZRANGE", base .. "ring:" .. sem.id, 0, 0)[1]
  return id and lanes.get(id)
end

local function added(lane, count)
  lanes.count(lane, "parked", count)
  if lane.ring then return end
  local blocker = lanes.blocker(lane, DRAIN)
  lanes.join(lane, blocker or lane.path[KEY])
  if not blocker then semaphores.wake(lane.path[KEY]) end
end

local function front(lane)
  return base .. (lane.sifted and "sifted:" or "lane:") .. lane.id
end

-- Parks `list[first..last]` at the back of the lane.
function lanes.append(lane, list, first, last)
  call("RPUSH", base .. "lane:" .. lane.id, unpack(list, first, last))
  if lane.parked == 0 then lane.since = entries.header(list[first]) or now end
  added(lane, last - first + 1)
end

function lanes.prepend(lane, entry)
  call("LPUSH", front(lane), entry)
  lane.sifted = lane.sifted and lane.sifted + 1
  lane.since = entries.header(entry) or now
  added(lane, 1)
end

function lanes.peek(lane)
  return call("LINDEX", front(lane), 0)
end

-- Accounts for entries taken out of the lane's lists.
function lanes.removed(lane, count)
  lanes.count(lane, "parked", -count)
  lane.since = nil
  if lane.parked == 0 and lane.ring then lanes.leave(lane) end
end

-- Takes the first entry. If the list was deleted from outside, the count follows it.
function lanes.pop(lane)
  local entry = call("LPOP", front(lane))
  local gone = entry and 1 or lane.sifted or lane.parked
  lane.sifted = lane.sifted and lane.sifted > gone and lane.sifted - gone or nil
  lanes.removed(lane, gone)
  return entry
end

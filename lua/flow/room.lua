-- What stops a lane's next job. A job that is to start at once needs only slots. One that is to
-- go to the queue also needs room in the window, and one from the backlog a queue that is not too deep.
local group = require("state.group")
local lack = require("state.semaphore").lack

local DEFAULT_WINDOW = 1000

local function window()
  return group.rule and group.rule.window or DEFAULT_WINDOW
end

-- The window reopens once a tenth of it is free, so that it is refilled in batches.
local function review_window()
  local size = window()
  if group.ready >= size then
    group.window_full = true
  elseif group.ready <= size - size / 10 then
    group.window_full = nil
  end
end

-- Each of these three says why not, or nil. `goal` is "start", "queue" or "drain".
local function at_group(goal)
  -- Void copies that are still in the queue may take up a second window, and no more.
  local no_window = group.window_full or group.strays and group.ready + group.strays >= 2 * window()
  return lack(group, group.ready) or goal ~= "start" and no_window and "window" or nil
end

local function at_worker(worker, goal)
  local watches_depth = goal == "drain" and (group.max_queue_depth or group.rule and group.rule.max_queue_depth)
  return lack(worker, worker.ready)
    or watches_depth and not require("flow.depth").allows(worker) and "queue_depth" or nil
end

-- `turn` is the lane's, or nil for a newcomer.
local function at_key(lane, turn)
  local key = lane.key
  local others_wait = key.parked > lane.record.parked
  return lack(key, others_wait and key.ready + require("flow.reservation").ahead_of(key, turn) or key.ready)
end

-- The narrowest semaphore that stops this lane, and why.
local function blocker(lane, goal, turn)
  local why = at_key(lane, turn)
  if why then return lane.key, why end
  why = at_worker(lane.worker, goal)
  if why then return lane.worker, why end
  why = at_group(goal)
  return why and group, why
end

return { review_window = review_window, at_group = at_group, at_worker = at_worker, at_key = at_key, blocker = blocker }

-- The group's bookkeeping. Its limit is a record like any other, in `limits.limit`. This is a row of values:
--   turn, calls, seen        the last turn given out, the number of calls so far, and the time of the last
--   generation, keys         a number that grows with each refresh, and how many keys have a record
--   lease, runner            the length of its consumers' leases, and the runner whose queue its jobs go to
--   next_timer               the earliest timer in `due`
--   extra                    a map, which may have:
--
--   behind, window_full      true if a call has left work for the next, and while the window is full
--   next_chore, next_visit   when the resume loop next has a chore here, and is next to look at the leases
--   grace_until              after an outage, no lease is reaped until this time
--   handed_back              true from a hand-back until the next claim, while the consumers may have no gate
--   strays, lost             how many void copies are probably on the queue, and how many leases were ever reaped
--   job_time, front_credit   how long its jobs have lately run, and its credit in `handover.front`
--   sweep                    the cursor of the scan that has its keys follow a new rule
local now = require("redis.clock").now
local store = require("redis.store")

local stored, rule = store.get("semaphores", "group"), store.get("semaphores", "rules")
local turn, calls, seen, generation, keys, lease, runner, next_timer, extra
if stored then turn, calls, seen, generation, keys, lease, runner, next_timer, extra = cmsgpack.unpack(stored) end

local group = {
  turn = turn or 0, calls = calls or 0, seen = seen or now, generation = generation or 0, keys = keys or 0,
  lease = lease, runner = runner, next_timer = next_timer, extra = extra or {},
  rule = rule and cmsgpack.unpack(rule) or {}, has_rule = rule ~= false,
}

-- A turn is a number that grows with every use, and is about the time in microseconds.
function group.next_turn()
  group.turn = math.max(group.turn + 1, now * 1000)
  return group.turn
end

function group.save()
  store.put("semaphores", "group", cmsgpack.pack(group.turn, group.calls, group.seen, group.generation, group.keys,
    group.lease, group.runner, group.next_timer, group.extra))
end

return group

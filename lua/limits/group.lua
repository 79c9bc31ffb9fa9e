-- The group's bookkeeping. Its limit is a record like any other, in `limits.limit`.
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

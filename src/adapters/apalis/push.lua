-- Stores one task as apalis-redis 1 does, unless it has a task with this id.
-- KEYS: the queue's data, the task's metadata, the active list, the scheduled set, the signal list.
-- ARGV: the id, the arguments, when it is due in seconds or 0 for now, then metadata names and values.
--
-- apalis-redis's own push sends every task through the scheduled set, which orders the tasks of
-- one second by id, and breaks every fetch once some 8,000 of them are due together.
local data, metadata, active, scheduled, signal = unpack(KEYS)
local id, due = ARGV[1], ARGV[3]

if redis.call("HEXISTS", data, id) == 1 then return end
for i = 4, #ARGV, 2 do redis.call("HSET", metadata, ARGV[i], ARGV[i + 1]) end
redis.call("HSET", data, id, ARGV[2])
if due ~= "0" then
  redis.call("ZADD", scheduled, due, id)
  return
end
redis.call("RPUSH", active, id)
redis.call("DEL", signal)
redis.call("LPUSH", signal, 1)
-- A user whose ACL has no channels has no subscribed workers either.
redis.pcall("PUBLISH", "tasks:" .. active .. ":available", id)

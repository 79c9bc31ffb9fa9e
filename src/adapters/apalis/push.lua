-- Stores one task as apalis-redis 1 does, unless it has a task with this id.
-- KEYS: the queue's data, the task's metadata, the active list, the scheduled set, the signal list,
--   the id of the last task put at the front, and for a put-back the attempt's record.
-- ARGV: the id, the arguments, when it is due in seconds or 0 for now, the most tasks at the front or
--   0 for the back, the seconds to keep each of the last two keys, then metadata names and values.
--
-- apalis-redis's own push sends every task through the scheduled set, which orders the tasks of
-- one second by id, and breaks every fetch once some 8,000 of them are due together.
-- luacheck: read globals redis KEYS ARGV
local data, metadata, active, scheduled, signal, last_at_front, record = unpack(KEYS)
local id, args, due, most_at_front, keep_last, keep_record = unpack(ARGV, 1, 6)

-- Queues the task behind those that were put at the front before. Returns whether there was room.
local function push_front()
  local last = redis.call("GET", last_at_front)
  local index = last and redis.call("LPOS", active, last, "MAXLEN", 4 * most_at_front)
  if index and index + 1 >= tonumber(most_at_front) then return false end
  redis.call("SET", last_at_front, id, "EX", keep_last)
  if index then return redis.call("LINSERT", active, "AFTER", last, id) end
  return redis.call("LPUSH", active, id)
end

-- The id alone does not stop a repeat: apalis's vacuum forgets a task that has run.
if record and redis.call("GET", record) == "queued" then return end
if redis.call("HEXISTS", data, id) == 1 then return end

-- Redis does not roll back, so what stops a repeat is written only once the task is queued.
if record then redis.call("SET", record, "trying", "EX", keep_record) end
for i = 7, #ARGV, 2 do redis.call("HSET", metadata, ARGV[i], ARGV[i + 1]) end
if due ~= "0" then
  redis.call("ZADD", scheduled, due, id)
elseif most_at_front == "0" or not push_front() then
  redis.call("RPUSH", active, id)
end
redis.call("HSET", data, id, args)
if record then redis.call("SET", record, "queued", "EX", keep_record) end
if due ~= "0" then return end

redis.call("DEL", signal)
redis.call("LPUSH", signal, 1)
-- A user whose ACL has no channels has no subscribed workers either.
redis.pcall("PUBLISH", "tasks:" .. active .. ":available", id)

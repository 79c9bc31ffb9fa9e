-- Queues a job, unless this attempt has done so.
-- KEYS: the attempt's record, the time at which this copy last returned, the set of queues, and the
--   queue or the scheduled set.
-- ARGV: the seconds to keep each of the first two, the queue's name, the job, and its time if it is scheduled.
-- luacheck: read globals redis KEYS ARGV
local record, returned, queues, target = unpack(KEYS)
local keep_record, keep_returned, name, job, due = unpack(ARGV)

if redis.call("GET", record) == "queued" then return end
-- Redis does not roll back. Writing the record twice shows that it can be written before the job is
-- queued, and leaves it untrue if the job cannot be.
redis.call("SET", record, "trying", "EX", keep_record)
redis.call("SET", returned, redis.call("TIME")[1] .. "999", "EX", keep_returned)
if due then
  redis.call("ZADD", target, due, job)
else
  redis.call("SADD", queues, name)
  redis.call("LPUSH", target, job)
end
redis.call("SET", record, "queued", "EX", keep_record)

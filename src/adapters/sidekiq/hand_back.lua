-- Queues the jobs whose numbers are higher than the last that was queued, so that a repeat queues none twice.
-- KEYS: the last number, the set of queues, then for each job its queue or the scheduled set.
-- ARGV: for each job its number, its queue's name, its time if it is scheduled or else "", and its text.
-- luacheck: read globals redis KEYS ARGV
local last = tonumber(redis.call("GET", KEYS[1]) or 0)
for i = 3, #KEYS do
  local number, name, due, job = unpack(ARGV, 4 * i - 11, 4 * i - 8)
  if tonumber(number) > last then
    if due == "" then
      redis.call("SADD", KEYS[2], name)
      redis.call("LPUSH", KEYS[i], job)
    else
      redis.call("ZADD", KEYS[i], due, job)
    end
    -- Redis does not roll back, so the number keeps up with the jobs.
    redis.call("SET", KEYS[1], number)
  end
end

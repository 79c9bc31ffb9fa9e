-- Queues jobs at the fetch end, behind those that were put there before. The jobs that find no room
-- there go to the back.
-- KEYS: the queue, the set of queues, the text of the last job put at the front.
-- ARGV: the queue's name, the most jobs at the front, the seconds to remember the last, then the jobs.
-- luacheck: read globals redis KEYS ARGV
local queue, queues, last_at_front = unpack(KEYS)
local name, most, remembered = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local jobs = { unpack(ARGV, 4) }

-- LPOS copies no entry, so this costs the same however large the queue's other jobs are.
local length, last = redis.call("LLEN", queue), redis.call("GET", last_at_front)
local index = last and redis.call("LPOS", queue, last, "RANK", -1, "MAXLEN", 4 * most)
local waiting = index and length - index or 0
local fitting = math.max(0, math.min(#jobs, most - waiting))

redis.call("SADD", queues, name)
redis.call("SET", last_at_front, jobs[fitting] or last, "EX", remembered)
if fitting > 0 then
  local front = {}
  for i = fitting, 1, -1 do front[#front + 1] = jobs[i] end
  -- This comes first so that, if Redis refuses it, no other job has been taken off the queue.
  redis.call("RPUSH", queue, unpack(front))
  if waiting > 0 then
    for _, earlier in ipairs(redis.call("LRANGE", queue, -fitting - waiting, -fitting - 1)) do
      front[#front + 1] = earlier
    end
    redis.call("LTRIM", queue, 0, -#front - 1)
    redis.call("RPUSH", queue, unpack(front))
  end
end
if fitting < #jobs then redis.call("LPUSH", queue, unpack(jobs, fitting + 1)) end

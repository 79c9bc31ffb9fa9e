-- Extends leases. It is a script of its own, so that no batch can hold a renewal up.
--
-- KEYS  the group's `leases`, and the key that never exists
-- ARGV  the lease in milliseconds, then the holders
-- Returns the positions, from 0, of the holders that hold nothing.
local now = require("store.clock").now

local lost = {}
local ends = now + ARGV[1]
for position, deadline in ipairs(redis.call("ZMSCORE", KEYS[1], unpack(ARGV, 2))) do
  if deadline then
    redis.call("ZADD", KEYS[1], "GT", ends, ARGV[position + 1])
  else
    lost[#lost + 1] = position - 1
  end
end
-- See `flow.upgrade`.
redis.call("ZREM", KEYS[1]:sub(1, -#"leases" - 1) .. "unproven", unpack(ARGV, 2))
return lost

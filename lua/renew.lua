-- Extends leases. It is a script of its own, so that no batch can hold a renewal up.
--
-- KEYS  the group's `running`, and the key that never exists
-- ARGV  the length of a lease in milliseconds, and then the leases
-- Returns the positions, from 0, of the leases that are gone.
local now = require("redis.clock").now

local lost, command = {}, { "ZADD", KEYS[1], "XX", "GT" }
for position, ends in ipairs(redis.call("ZMSCORE", KEYS[1], unpack(ARGV, 2))) do
  if ends then
    command[#command + 1], command[#command + 2] = now + ARGV[1], ARGV[position + 1]
  else
    lost[#lost + 1] = position - 1
  end
end
if command[5] then redis.call(unpack(command)) end
return lost

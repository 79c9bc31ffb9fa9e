#!lua flags=allow-oom
-- Renames the registry, KEYS[1], if it is not a hash. Returns whether it had to.
local found = redis.call("TYPE", KEYS[1]).ok
if found == "hash" or found == "none" then return 0 end
redis.call("RENAME", KEYS[1], KEYS[1] .. ":damaged:" .. redis.call("TIME")[1])
return 1

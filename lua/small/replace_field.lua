#!lua flags=allow-oom
-- Sets the field ARGV[1] of the hash KEYS[1] to ARGV[3], if it is still ARGV[2]. A missing field counts as empty.
-- Returns 1 if the field is now ARGV[3], so a repeat gets the same answer.
local stored = redis.call("HGET", KEYS[1], ARGV[1]) or ""
if stored ~= ARGV[2] and stored ~= ARGV[3] then return 0 end
redis.call("HSET", KEYS[1], ARGV[1], ARGV[3])
return 1

#!lua flags=allow-oom
-- Runs the command ARGV[1] on the chunk KEYS[1], and returns whether the chunk then exists.
-- If a group's `moves` is given as KEYS[2], and lacks the member ARGV[2], it does nothing and returns nil.
if KEYS[2] and not redis.call("ZSCORE", KEYS[2], ARGV[2]) then return false end
redis.call(ARGV[1], KEYS[1])
return redis.call("EXISTS", KEYS[1])

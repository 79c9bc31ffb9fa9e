#!lua flags=allow-oom
-- Returns the score of each of ARGV in a group's `moves`, which is KEYS[1].
-- It also makes a write, for a `WAIT` that follows to wait for.
redis.call("SET", KEYS[1]:sub(1, -#"moves" - 1) .. "call:moves", "", "PX", 1)
return redis.call("ZMSCORE", KEYS[1], unpack(ARGV))

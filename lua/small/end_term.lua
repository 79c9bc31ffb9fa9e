#!lua flags=allow-oom
-- Ends the term at a chore, KEYS[1], if ARGV[1] has it.
if redis.call("GET", KEYS[1]) == ARGV[1] then redis.call("PEXPIRE", KEYS[1], 0) end

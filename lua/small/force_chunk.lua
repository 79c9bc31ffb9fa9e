#!lua flags=allow-oom
-- Stores the chunk ARGV[1] at KEYS[1] for ARGV[2] milliseconds, even at `maxmemory`.
return redis.call("SET", KEYS[1], ARGV[1], "NX", "PX", ARGV[2])

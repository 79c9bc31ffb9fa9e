#!lua flags=no-writes
-- Needs what the gate's scripts need: a first line with flags, and a key, ARGV[1], that the call has not declared.
redis.call("HGET", ARGV[1], "field")

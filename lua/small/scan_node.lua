#!lua flags=no-writes
-- SCAN from the cursor ARGV[1] for the pattern ARGV[2]. As a script, it runs on the Cluster node that has KEYS[1].
return redis.call("SCAN", ARGV[1], "MATCH", ARGV[2], "COUNT", 1000)

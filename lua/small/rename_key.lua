#!lua flags=allow-oom
-- Renames KEYS[1] to KEYS[2] if it exists, whatever its type.
if redis.call("TYPE", KEYS[1]).ok ~= "none" then redis.call("RENAME", KEYS[1], KEYS[2]) end

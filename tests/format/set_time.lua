-- Sets the field ARGV[2] of the old semaphore ARGV[1], in the hash KEYS[1], to the number ARGV[3].
local record = cmsgpack.unpack(redis.call("HGET", KEYS[1], ARGV[1]))
record[ARGV[2]] = tonumber(ARGV[3])
redis.call("HSET", KEYS[1], ARGV[1], cmsgpack.pack(record))

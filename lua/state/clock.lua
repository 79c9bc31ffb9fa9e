-- Redis's clock, read once per call. No client's clock decides anything.
local time = redis.call("TIME")
local exact_now = time[1] * 1000 + time[2] / 1000
local now = math.floor(exact_now)

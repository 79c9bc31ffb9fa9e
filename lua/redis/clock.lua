-- Redis's clock in milliseconds, read once in each call. No client's clock decides anything.
local time = redis.call("TIME")
local exact = time[1] * 1000 + time[2] / 1000

return { exact = exact, now = exact - exact % 1 }

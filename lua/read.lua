-- One question about a group, which changes nothing. `request.question` is a file and a function in it, such as
-- "reports.status.summary". Returns the MessagePack array [Redis's time, the answer].
local now = require("redis.clock").now
local request = require("redis.request")
local store = require("redis.store")

return store.begin(false) or cmsgpack.pack({ now, exported(request.question)(request) })

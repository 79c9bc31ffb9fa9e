-- One read-only question about a group. `request.question` names a function of the file
-- `request.topic` in `read/`. Returns the MessagePack array [Redis's time, the answer].
local request = require("store.request")

return require("store.buffer").begin(request.semaphores, false)
  or cmsgpack.pack({ require("store.clock").now, require("read." .. request.topic)[request.question]() })

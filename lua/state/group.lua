-- The group's own record: its semaphore, its rule and its bookkeeping.
local stored = require("store.buffer").get("semaphores", "g")

local group = stored and cmsgpack.unpack(stored) or {
  parked = 0, ready = 0, running = 0, waiting = 0, width = 0, limit = -1,
  aside = 0, lost = 0, turn = 0, generation = 0, calls = 0, seen = require("store.clock").now,
}
group.id, group.level = "g", "group"

return group

-- The group's own record: its semaphore, its rule and its bookkeeping. A newer storage format
-- is refused here, before anything is written.
local FORMAT = 1
local GROUP, WORKER, KEY = 1, 2, 3

store.prefetch("semaphores", { "format", "due", "g", unpack(request.semaphores or {}) })
local stored_format = tonumber(store.get("semaphores", "format"))
if stored_format and stored_format > FORMAT then
  return redis.error_reply("JOBGATE_FORMAT " .. stored_format)
end

local group = store.get("semaphores", "g")
group = group and decode(group) or {
  parked = 0, ready = 0, running = 0, waiting = 0, width = 0, limit = -1,
  aside = 0, lost = 0, turn = 0, generation = 0, calls = 0, seen = now,
}
group.id, group.level = "g", GROUP

-- What a rule declared, on a group or worker that has none.
local NO_RULE = {}
local DEFAULT_WINDOW, DEFAULT_LEASE = 1000, 30000

-- Enters a `note` on a `semaphore` in the record of changes: {what, who, why}.
local now = require("store.clock").now
local store = require("store.buffer")

-- The record keeps this many per group.
local CHANGES_KEPT = 500

return function(op)
  local what, who, why = unpack(op.note)
  local change = cmsgpack.pack({ at = now, semaphore = op.semaphore, what = what, who = who, why = why })
  store.write({ "LPUSH", store.base .. "changes", change })
  store.write({ "LTRIM", store.base .. "changes", 0, CHANGES_KEPT - 1 })
  return "done"
end

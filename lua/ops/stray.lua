-- What the queue says of a void `copy` that counts against the window: its `presence` is "present",
-- "gone" or "unknown". Its void mark has a life of its own.
local now = require("store.clock").now
local store = require("store.buffer")
local voids = require("flow.void")

-- A copy that the queue cannot locate stops counting after this many leases.
local UNKNOWN_LEASES = 10

return function(op)
  local mark = require("flow.ticket").read(op.copy)
  if not (mark and mark.void) or op.presence == "gone"
    or op.presence == "unknown" and now - mark.void > UNKNOWN_LEASES * voids.lease() then
    voids.left_queue(op.copy)
    store.score("strays", op.copy, false)
  elseif require("store.sorted").has("strays", op.copy) then
    voids.check_at("strays", op.copy, now + voids.lease())
  end
  return "done"
end

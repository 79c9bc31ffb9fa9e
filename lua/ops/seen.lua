-- The consumer knows that this `copy` is not to run, and will not put it back.
local now = require("store.clock").now
local request = require("store.request")
local store = require("store.buffer")

return function(op)
  local mark = require("flow.ticket").read(op.copy)
  if mark and mark.brief then
    store.put("tickets", op.copy, false)
    store.score("voids", op.copy, false)
  elseif mark and mark.void then
    require("flow.void").check_at("voids", op.copy, now + request.lease)
  end
  return "done"
end

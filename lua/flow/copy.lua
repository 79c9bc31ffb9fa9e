-- Gives a name, "STAMP:JOB ID", that no copy has. The stamp is the time, unless jobs share an id:
-- then later stamps are tried, scattered so that a try or two is enough.
local group = require("state.group")
local now = require("store.clock").now
local store = require("store.buffer")

return function(job_id)
  local stamp, span = now, 4 * (group.ready + group.aside + (group.strays or 0) + 1)
  while true do
    local copy = string.format("%d:", stamp) .. job_id
    if not store.get("tickets", copy) then return copy end
    local scatter = require("state.turn")() % 1000003 * 0.6180339887 % 1
    stamp, span = now + 1 + math.floor(scatter * span), span * 2
  end
end

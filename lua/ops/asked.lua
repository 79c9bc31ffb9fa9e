-- The function of a `semaphore` has been asked again, and is next due a period from now.
local group = require("state.group")
local now = require("store.clock").now
local store = require("store.buffer")

return function(op)
  local sem = require("state.semaphore").open(op.semaphore)
  store.score("asking", sem.id, sem.asking and group.rule and now + group.rule.ask_every or false)
  return "done"
end

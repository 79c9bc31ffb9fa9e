-- Gives the next turn: a number that grows with every use, and is about the time in microseconds.
local group = require("state.group")
local now = require("store.clock").now

return function()
  group.turn = math.max(group.turn + 1, now * 1000)
  return group.turn
end

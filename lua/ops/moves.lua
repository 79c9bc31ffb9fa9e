-- The resume loop takes a page of what `state.move` has for it up to the time `by`. It says which chunks it
-- has `deleted`. What it takes comes up again in a while, in case the loop dies.
-- Returns {lanes to pack, spent = chunks to delete, more = whether to ask again}.
local group = require("state.group")
local moves = require("state.move")
local now = require("store.clock").now
local sorted = require("store.sorted")
local store = require("store.buffer")

local PAGE = 32

return function(op)
  for _, id in ipairs(op.deleted) do store.score("moves", "spent:" .. id, false) end
  local due, lanes, spent = sorted.range("moves", op.by, PAGE), {}, {}
  local again = math.max(now + moves.PAUSE, op.by + 1)
  for _, move in ipairs(due) do
    local kind, id = move.member:match("^(%a+):(.*)")
    store.score("moves", move.member, false)
    if kind == "lane" then
      -- Opening its lists also asks for any chunk that the lane still waits for.
      local lane = require("state.lane").open(id)
      local list = require("flow.packing").choose(lane)
      lane.record.look_at = (list or lane.record.stalled) and again or nil
      if lane.record.look_at then store.score("moves", move.member, again) end
      if list then lanes[#lanes + 1] = id end
    elseif kind then
      store.score("moves", "spent:" .. id, again)
      spent[#spent + 1] = id
    end
  end
  group.next_move = sorted.lowest("moves")
  return { lanes = lanes, spent = spent, more = #due == PAGE }
end

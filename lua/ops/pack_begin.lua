-- The first step of packing a `lane`: chooses a list, and sees to it that the list has a head. If it has no
-- chunks, that head gets up to `head` entries, which must outlast the packing.
-- Returns {tail = {kind, edition}}, without `tail` if there is nothing to pack.
local lists = require("store.list")
local spread = require("state.spread")

-- The bytes that a head gets for each entry asked for, at most.
local BYTES_PER_ENTRY = 512

return function(op)
  local list = require("flow.packing").choose(require("state.lane").open(op.lane))
  if not list then return { none = true } end
  if not list.spread then
    -- A head or an index that the lane's record has lost is for a repair to find.
    if spread.as_stored(list) then return { none = true } end
    spread.attach(list, { head = 0, from = 0, to = 0 })
  end
  local state, bytes = list.spread, 0
  while state.from == state.to and state.head < op.head and bytes < op.head * BYTES_PER_ENTRY and lists.peek(list) do
    local entry = lists.pop(list)
    spread.add_to_head(list, entry)
    state.edition, bytes = nil, bytes + #entry
  end
  state.edition = state.edition or require("state.turn")()
  return { tail = { kind = list.kind, edition = state.edition } }
end

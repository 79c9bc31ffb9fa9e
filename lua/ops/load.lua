-- Adds the jobs of the chunk with this `record` to the head of the `lane`'s list of this `kind`. They are in
-- ARGV from the position `entry` on. If the chunk could not be read, `trouble` says why instead.
-- Returns "done", "stuck" or "still_stuck"; or "refused" if that chunk is no longer the next.
local backlog = require("state.backlog")
local spread = require("state.spread")

return function(op)
  local lane = require("state.lane").open(op.lane)
  local list = backlog.list_of(lane, op.kind)
  local chunk = list.spread and spread.next_chunk(list)
  if not chunk or chunk.record ~= op.record then return "refused" end
  if op.trouble then
    local is_news = list.spread.trouble ~= op.trouble
    list.spread.trouble = op.trouble
    return is_news and "stuck" or "still_stuck"
  end
  for i = op.entry, op.entry + chunk.jobs - 1 do spread.add_to_head(list, ARGV[i]) end
  spread.remove_chunk(list)
  backlog.go_on(lane)
  return "done"
end

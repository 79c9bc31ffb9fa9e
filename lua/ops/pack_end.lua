-- The last step of packing: the chunk with this `record` takes the place of the first entries in the tail of
-- the `lane`'s list of this `kind`. They were read at an `edition`, and the `last` is "PARKED AT:JOB ID".
-- Returns "done", or "refused" if they may have changed. The chunk is then deleted.
local store = require("store.buffer")

-- A failover can lose entries that were added after the edition began.
local function ends_as_read(list, chunk, last)
  local entry = redis.call("LRANGE", list.key, chunk.jobs - 1, chunk.jobs - 1)[1]
  local header = entry and require("state.entry").header(entry)
  return entry and (not header or header.parked_at .. ":" .. header.job_id == last)
end

return function(op)
  local list = require("state.backlog").list_of(require("state.lane").open(op.lane), op.kind)
  local state = list.spread
  local chunk = require("state.chunk").parse(op.record, 0)
  if not require("store.sorted").has("moves", "new:" .. chunk.id) then
    if not require("read.spread").is_known(list.lane, op.record) then require("state.move").delete_soon(chunk.id) end
    return "refused"
  end
  store.score("moves", "new:" .. chunk.id, false)
  if not (state and state.edition == op.edition and ends_as_read(list, chunk, op.last)) then
    require("state.move").delete_soon(chunk.id)
    return "refused"
  end
  chunk.from, chunk.to = state.to, state.to + chunk.jobs
  require("state.spread").add_chunk(list, chunk)
  return "done"
end

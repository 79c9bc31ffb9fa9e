-- Questions about a `lane` whose backlog is spread.
local backlog = require("state.backlog")
local request = require("store.request")
local spread = require("state.spread")

-- A chunk ends with the entry that brings it to this many bytes, or at this many jobs.
local CHUNK_BYTES, CHUNK_JOBS = 256 * 1024, 1000

-- {the first entries in the tail of the list of this `kind`, whether they fill a chunk}. They are read in
-- growing runs, so that few large ones are read in vain.
local function tail()
  local list = backlog.list_of(require("state.lane").open(request.lane), request.kind)
  local found, bytes, run = {}, 0, 1
  repeat
    local read = redis.call("LRANGE", list.key, #found, math.min(#found + run, CHUNK_JOBS) - 1)
    for i = 1, #read do
      found[#found + 1], bytes = read[i], bytes + #read[i]
      if bytes >= CHUNK_BYTES then return { found, true } end
    end
    run = list.large and 1 or math.min(run * 4, 64, math.ceil((CHUNK_BYTES - bytes) * #found / (bytes + 1)))
  until not read[1] or #found == CHUNK_JOBS
  return { found, #found == CHUNK_JOBS }
end

-- For each list that waits for a chunk, {lane, kind, record}. The record is empty if the index is damaged.
local function awaited()
  local found = {}
  for _, list in ipairs(backlog.lists_of(require("state.lane").open(request.lane))) do
    if list.spread and spread.is_waiting(list) then
      local chunk = spread.next_chunk(list)
      found[#found + 1] = { request.lane, list.kind, chunk and chunk.record or "" }
    end
  end
  return found
end

-- The entries in ARGV, from a chunk, as they will leave the lane. Large newer ones end the page early.
local function current()
  local lane, found, bytes = require("state.lane").open(request.lane), {}, 0
  for i = 2, #ARGV do
    found[i - 1] = backlog.current(lane, ARGV[i])
    bytes = bytes + #found[i - 1]
    if bytes >= 2 * CHUNK_BYTES then break end
  end
  return found
end

local function is_known(lane, record)
  local sorted, id = require("store.sorted"), record:match("^%x+")
  local known = sorted.has("moves", "new:" .. id) or sorted.has("moves", "spent:" .. id)
  for kind in pairs(backlog.KINDS) do known = known or redis.call("ZSCORE", spread.index_key(lane, kind), record) end
  return known ~= false
end

-- Whether the group answers for the chunk with this `record`.
local function knows()
  return is_known({ id = request.lane }, request.record)
end

return { tail = tail, awaited = awaited, current = current, knows = knows, is_known = is_known }

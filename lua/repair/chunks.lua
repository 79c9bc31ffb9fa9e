-- Makes an index of chunks agree with the chunks themselves, which the caller has read.
--   lane, kind   whose index it is
--   lost         {record, fault} for each chunk that is missing or damaged
--   found        the records of chunks that name this list, and that the group did not know
local backlog = require("state.backlog")
local chunks = require("state.chunk")
local note = require("repair.findings").note
local request = require("store.request").chunks
local spread = require("state.spread")

local UNCOUNTED = "the place of a chunk's jobs in their lane. They are parked again, and may have run already"

-- The records that the index should have, those that it should not, and whether it is sound as it is.
local function review(lane, index, state)
  local stored, lost, records, is_sound = redis.call("ZRANGE", index, 0, -1, "WITHSCORES"), {}, {}, true
  for _, pair in ipairs(request.lost) do lost[pair[1]] = pair[2] end
  local gone, last = {}, nil
  for i = 1, #stored, 2 do
    local chunk = chunks.parse(stored[i], tonumber(stored[i + 1]))
    local fault = not chunk and "an unreadable record of a chunk" or lost[stored[i]]
    table.insert(fault and gone or records, stored[i])
    fault = fault or last and last.to ~= chunk.from and "a gap in an index of chunks"
    if fault then note(fault) end
    last, is_sound = chunk, is_sound and not fault
  end
  for _, record in ipairs(request.found) do
    if not require("read.spread").is_known(lane, record) then
      note("a chunk missing from its index", not state and UNCOUNTED or nil)
      records[#records + 1], is_sound = record, false
    end
  end
  return records, gone, is_sound
end

local function index()
  local lane, kind = require("state.lane").open(request.lane), request.kind
  if not backlog.KINDS[kind] then return end
  local states = lane.record.spread or {}
  -- A list that a filtered purge had kept takes the main one's name at the end, which its chunks do not know.
  if not states[kind] and redis.call("ZCARD", spread.index_key(lane, kind)) == 0 then
    kind = backlog.main_kind(kind)
  end
  local key = spread.index_key(lane, kind)
  local records, gone, is_sound = review(lane, key, states[kind])
  if not is_sound and not require("store.request").look_only then
    table.sort(records)
    local to = 0
    for _, record in ipairs(records) do
      to = to + chunks.parse(record, 0).jobs
      redis.call("ZADD", key, string.format("%d", to), record)
    end
    for _, record in ipairs(gone) do redis.call("ZREM", key, record) end
  end
  lane.may_be_spread = true
  require("repair.counts").lane(lane)
end

return { index = index }

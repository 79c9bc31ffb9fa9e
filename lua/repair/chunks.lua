-- Makes a lane's indexes of chunks agree with the chunks themselves, which the caller has read.
--   lane    whose they are
--   lost    {record, fault} for each chunk that is missing or damaged
--   found   by kind of list, the records of chunks that name the list, and that the group did not know
-- The reply's `surplus` has the ids of the chunks that the caller is to put away.
local backlog = require("state.backlog")
local chunks = require("state.chunk")
local findings = require("repair.findings")
local request = require("store.request").chunks
local spread = require("state.spread")

local note = findings.note

local UNCOUNTED = "the place of a chunk's jobs in their lane. They are parked again, and may have run already"

-- The records that an index should keep, those that it should not, whether it is sound, and its jobs.
local function review(index)
  local stored, lost, records, is_sound = redis.call("ZRANGE", index, 0, -1, "WITHSCORES"), {}, {}, true
  for _, pair in ipairs(request.lost) do lost[pair[1]] = pair[2] end
  local gone, last, jobs = {}, nil, 0
  for i = 1, #stored, 2 do
    local chunk = chunks.parse(stored[i], tonumber(stored[i + 1]))
    local fault = not chunk and "an unreadable record of a chunk" or lost[stored[i]]
    table.insert(fault and gone or records, stored[i])
    fault = fault or last and last.to ~= chunk.from and "a gap in an index of chunks"
    if fault then note(fault) end
    last, is_sound, jobs = chunk, is_sound and not fault, jobs + (chunk and chunk.jobs or 0)
  end
  return records, gone, is_sound, jobs
end

local function mend(lane, kind, found)
  local key, state = spread.index_key(lane, kind), (lane.record.spread or {})[kind]
  local records, gone, is_sound, jobs = review(key)
  -- If the index has every job that the lane counts, another chunk is one that `moves` should have had deleted.
  local is_whole = state and jobs >= state.to - state.from
  for _, record in ipairs(found) do
    if is_whole then
      note("a spent chunk that nothing would delete")
      table.insert(findings.reply.surplus, chunks.parse(record, 0).id)
    else
      note("a chunk missing from its index", not state and UNCOUNTED or nil)
      records[#records + 1], is_sound = record, false
    end
  end
  if is_sound or require("store.request").look_only then return end
  table.sort(records)
  local to = 0
  for _, record in ipairs(records) do
    to = to + chunks.parse(record, 0).jobs
    redis.call("ZADD", key, string.format("%d", to), record)
  end
  for _, record in ipairs(gone) do redis.call("ZREM", key, record) end
end

-- A list that a filtered purge had kept takes the main one's name at the end, which its chunks do not know.
local function present_kind(lane, kind)
  local is_there = (lane.record.spread or {})[kind] or redis.call("ZCARD", spread.index_key(lane, kind)) > 0
  return is_there and kind or backlog.main_kind(kind)
end

local function index()
  local lane, unknown = require("state.lane").open(request.lane), {}
  for named, records in pairs(request.found) do
    if backlog.KINDS[named] then
      local kind = present_kind(lane, named)
      unknown[kind] = unknown[kind] or {}
      for _, record in ipairs(records) do
        if not require("read.spread").is_known(lane, record) then table.insert(unknown[kind], record) end
      end
    end
  end
  findings.reply.surplus = {}
  for kind, found in pairs(unknown) do mend(lane, kind, found) end
  lane.may_be_spread = true
  require("repair.counts").lane(lane)
end

return { index = index }

-- Makes a lane's indexes of chunks agree with the chunks themselves, which the caller has read. Its `chunks` has
--   lane    whose they are
--   lost    {record, fault} for each chunk that is missing or damaged
--   found   by kind of tier, the records of chunks that name the tier, and that the group did not know
-- The reply's `surplus` has the ids of the chunks that the caller is to put away.
local chunks = require("backlog.chunk")
local counts = require("repair.counts")
local findings = require("repair.findings")
local jobs = require("reports.jobs")
local lanes = require("backlog.lane")
local store = require("redis.store")

local note = findings.note
local UNCOUNTED = "the place of a chunk's jobs in their lane. They are parked again, and may have run already"

local function mend(lane, kind, found, lost, look_only)
  local index, tier = store.base .. chunks.index_of(lane, kind), (lane.extra.tiers or {})[kind]
  local records, indexed, is_sound = {}, 0, true
  for _, record in ipairs(redis.call("ZRANGE", index, 0, -1)) do
    local chunk = chunks.parse(record)
    local fault = not chunk and "an unreadable record of a chunk" or lost[record]
    if fault then note(fault) else records[#records + 1] = record end
    if fault and not look_only then redis.call("ZREM", index, record) end
    indexed = indexed + (chunk and chunk.jobs or 0)
  end
  for _, record in ipairs(found) do
    local is_unknown = not jobs.knows({ lane = lane.id, record = record })
    -- If the index has every job that the lane counts, another chunk is one that should have been deleted.
    if is_unknown and tier and indexed >= (tier.packed or 0) then
      note("a spent chunk that nothing would delete")
      table.insert(findings.reply.surplus, chunks.parse(record).id)
    elseif is_unknown then
      note("a chunk missing from its index", not tier and UNCOUNTED or nil)
      records[#records + 1], is_sound = record, false
    end
  end
  if is_sound or look_only then return end
  table.sort(records) -- a chunk's id starts with its edition
  for position, record in ipairs(records) do redis.call("ZADD", index, position, record) end
end

local function check(request)
  local lane, lost = lanes.open(request.chunks.lane), {}
  for _, pair in ipairs(request.chunks.lost) do lost[pair[1]] = pair[2] end
  findings.reply.surplus = {}
  for kind, found in pairs(request.chunks.found) do mend(lane, kind, found, lost, request.look_only) end
  counts.lane(lane, true)
end

return { check = check }

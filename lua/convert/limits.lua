-- Old semaphores become limits, and a key brings its lanes along. Each is converted when a job first needs it, or else
-- by the scan, because a key that has nothing in it would not be kept.
--
-- A lane's lists stay as they are, and are only counted. But a job with a unique name now needs a record, and no tier
-- has a second list for what a purge has sifted. Such lists are noted in `old:lists`, for `convert.parked`.
local chunks = require("backlog.chunk")
local controls = require("convert.controls")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local now = require("redis.clock").now
local old = require("convert.old")
local parked = require("backlog.parked")
local rules = require("convert.rules")
local set = require("admin.set")
local store = require("redis.store")

local SIFTED = { high = "sifted-high", lane = "sifted", low = "sifted-low" }

-- Most keys were nine values in a row, and not a map.
local function decode(stored)
  local readable, _, _, _, _, _, answer, since, worker, ring = pcall(cmsgpack.unpack, stored)
  if not (readable and type(worker) == "string") then return old.decode(stored) end
  return { answer = answer or nil, lanes = { [worker] = { since = since or nil, ring = ring } } }
end

local function length(name)
  return tonumber(redis.pcall("LLEN", store.base .. name)) or 0
end

-- The score of a chunk was the number after its last job's.
local function jobs_in_chunks(index)
  local first = redis.pcall("ZRANGE", store.base .. index, 0, 0, "WITHSCORES")
  local chunk = chunks.parse(first[1] or "")
  return chunk and redis.call("ZRANGE", store.base .. index, -1, -1, "WITHSCORES")[2] - first[2] + chunk.jobs or 0
end

local function count_tier(lane, kind, spread)
  local tier, suffix = parked.tier_of(lane, kind), kind .. ":" .. lane.id
  if spread then
    parked.adjust(tier, "head", length("head-" .. suffix))
    parked.adjust(tier, "packed", jobs_in_chunks(chunks.index_of(lane, kind)))
    tier.low = spread.low
  end
  tier.listed = (tier.head or 0) + (tier.packed or 0) + length(suffix)
  lanes.count_parked(lane, tier.listed)
  parked.stir(lane)
end

local function rewrite_later(lane, kind, list, record)
  store.write({ "RPUSH", old.key("lists"), cmsgpack.pack({ lane.id, kind, list, record.large }) })
  -- No timer fires during a conversion, so this keeps the key until it has the jobs.
  lane.key.extra.keep_until = math.max(lane.key.extra.keep_until or 0, now + 1)
end

local function convert_lane(lane, record, has_names)
  -- The lanes that have waited longest are served first.
  lane.extra.large, lane.turn = record.large, record.since and record.since * 1000
  -- A worker's ring may be too long to delete at once.
  if record.ring then store.score("ring:" .. lane.worker.id, lane.id, false) end
  for _, kind in ipairs(parked.KINDS) do
    local counts = kind == "lane" and record or record[kind]
    if counts and counts.sifted then rewrite_later(lane, kind, SIFTED[kind], record) end
    if counts and has_names then
      rewrite_later(lane, kind, kind, record)
    elseif counts then
      count_tier(lane, kind, (record.spread or {})[kind])
    end
  end
  old.spend(2)
end

local function convert_limit(limit, record)
  local extra = limit.extra
  extra.answer, extra.refreshed = record.answer, record.refreshed == true and {} or record.refreshed
  extra.answered_rate, extra.answered_weight = rules.rate(record.answered_rate), record.answered_weight
  extra.generation, extra.keep_until, extra.dropped = record.generation_set, record.keep_until, record.dropped
  extra.hold = record.hold_until and { source = "back_off", ends = record.hold_until }
  local list = controls.list_of(record)
  if list[1] then set.store(limit, list) else limits.review(limit, true) end
  extra.spent = limit.rates and controls.spent_of(record, limit.rates) or nil
end

-- Converts a semaphore, unless that has been done.
local function convert(id)
  local stored = old.take("semaphores", id)
  if stored and id:match("^[kn]") then store.write({ "DEL", store.base .. "ring:" .. id }) end
  local record = stored and decode(stored)
  if not record then return end
  convert_limit(limits.open(id), record)
  for worker, lane in pairs(record.lanes or {}) do
    convert("w:" .. worker)
    convert_lane(lanes.open(id:match("^k") and worker .. "\t" .. id:sub(3) or worker), lane, old.get("named", worker))
  end
end

-- Opens a lane, whose limits are converted first.
local function open_lane(id)
  local lane = lanes.open(id)
  convert(lane.worker.id)
  convert(lane.key.id)
  return lane
end

-- One page of the stage. Returns whether there was any.
local function step()
  if not old.exists("semaphores") then return false end
  old.scan("semaphores", old.STEP / 2, function(field)
    if field:match("^[wkn]:") then convert(field) else old.take("semaphores", field) end
    old.spend(0.5)
  end)
  return true
end

return { convert = convert, open_lane = open_lane, step = step }

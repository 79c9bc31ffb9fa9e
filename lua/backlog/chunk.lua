-- Chunks: runs of a tier's entries, compressed and kept under keys in other slots. No script sees one.
--
-- A tier that has chunks keeps their records in a sorted set, oldest first. A record is
-- "ID:JOBS:BYTES:OLDEST:NEWEST:ASKS", where BYTES is its compressed size, OLDEST is when its first job arrived, NEWEST
-- is the latest that any did, and ASKS is 1 if an entry may have a map after its array. The tier also has:
--   head, packed   how many entries come before the chunks, and how many are in them
--   low            while the lane drains, the next chunk is loaded when the head is shorter than this
--   edition        set while the front of the tail is being packed, and cleared if that front changes
--   loading        until when a process is trusted to be loading the next chunk
--   trouble        why the last try at that failed
local due = require("limits.due")
local now = require("redis.clock").now
local reply = require("redis.reply")
local sorted = require("redis.sorted")
local store = require("redis.store")

-- How long a tail is left to grow, and how long a process has to load a chunk before another is asked.
local PAUSE = 1000
-- A tier is packed from this many bytes, going by its newest entry. A shorter tail would not compress well.
local LONG, LEAST_TAIL = 1024 * 1024, 16 * 1024

local function index_of(lane, kind)
  return "chunks-" .. kind .. ":" .. lane.id
end

-- {record, id, jobs, oldest}, or nil if the record cannot be read.
local function parse(record)
  local id, jobs, oldest = record:match("^(%x+):(%d+):%d+:(%d+):%d+:[01]$")
  return id and { record = record, id = id, jobs = tonumber(jobs), oldest = tonumber(oldest) }
end

-- A tier's first chunk; nil if its index has lost it.
local function first(lane, kind)
  return parse(sorted.first(index_of(lane, kind)) or "")
end

-- Takes a chunk out of its index, and has it deleted.
local function remove(lane, kind, chunk)
  store.score(index_of(lane, kind), chunk.record, false)
  due.set("spent", chunk.id, now + PAUSE)
end

-- Has the resume loop look at a lane. A look that is long overdue is planned again, in case it was lost.
local function look_soon(lane)
  if (lane.extra.look_at or 0) > now - 30 * PAUSE then return end
  lane.extra.look_at = now + PAUSE
  due.set("pack", lane.id, now + PAUSE)
end

-- How many bytes of a tier are worth packing, going by its newest entry; or nil.
local function worth_packing(tier, newest)
  local tail = tier.listed - (tier.head or 0) - (tier.packed or 0)
  return tier.listed * #newest >= LONG and tail * #newest >= LEAST_TAIL and tail * #newest or nil
end

-- Asks the caller for the next chunk if the head is short. A head that nothing is taken from stays short, so
-- that a paused lane takes little room on its own node.
local function refill(lane, kind, tier, is_draining)
  if (tier.head or 0) >= (is_draining and tier.low or 1) then return end
  look_soon(lane)
  if (tier.loading or 0) > now then return end
  local chunk = first(lane, kind)
  if chunk then
    tier.loading = now + PAUSE
    reply.add("loads", { lane.id, kind, chunk.record })
  else
    tier.trouble = "the index of its chunks is damaged"
  end
end

return {
  PAUSE = PAUSE, index_of = index_of, parse = parse, first = first, remove = remove, look_soon = look_soon,
  worth_packing = worth_packing, refill = refill,
}

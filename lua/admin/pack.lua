-- Moving a long backlog into chunks and out again. The caller reads, compresses and stores the chunks, and
-- `src/runtime/packing.rs` says why it may die between any two steps.
local chunks = require("backlog.chunk")
local due = require("limits.due")
local group = require("limits.group")
local lanes = require("backlog.lane")
local lists = require("redis.list")
local now = require("redis.clock").now
local parked = require("backlog.parked")
local sorted = require("redis.sorted")
local store = require("redis.store")

-- The bytes that a head gets for each entry asked for, at most.
local BYTES_PER_ENTRY = 512
-- Chunks of large jobs hold only one or two. The head has a few more, to last while the next loads.
local LOWEST = 8
-- Longer than the rest of a move takes, even for the largest job.
local TIME_TO_FINISH = 60000

-- The kind of the lane's tier that has most to pack, or nil.
local function fullest(lane)
  local best, most = nil, 0
  for _, kind in ipairs(parked.kinds_of(lane)) do
    local tier = parked.tier_of(lane, kind)
    local newest = tier.listed >= parked.FEWEST_TO_PACK
      and redis.call("LRANGE", parked.list_of(lane, kind).key, -1, -1)[1]
    local bytes = newest and chunks.worth_packing(tier, newest)
    if bytes and bytes > most then best, most = kind, bytes end
  end
  return best
end

local function add_to_head(lane, kind, entry)
  lists.push(parked.list_of(lane, "head-" .. kind), entry)
  parked.adjust(lane.tiers[kind], "head", 1)
end

-- The first step for a `lane`: chooses a tier, and sees to it that the tier has a head. If it has no chunks, that
-- head gets up to `head` entries, which must outlast the packing. Returns {tail = {kind, edition}}, or "done".
local function begin(op)
  local lane, bytes = lanes.open(op.lane), 0
  local kind = fullest(lane)
  if not kind then return "done" end
  local tier, tail = lane.tiers[kind], parked.list_of(lane, kind)
  -- A head or an index that the lane's record has lost is for a repair to find.
  local unknown = not (tier.head or tier.packed)
    and redis.call("EXISTS", parked.list_of(lane, "head-" .. kind).key, store.base .. chunks.index_of(lane, kind)) > 0
  if unknown then return "done" end
  while not tier.packed and (tier.head or 0) < op.head and bytes < op.head * BYTES_PER_ENTRY and lists.peek(tail) do
    add_to_head(lane, kind, lists.peek(tail))
    tier.edition, bytes = nil, bytes + #lists.peek(tail)
    lists.pop(tail)
  end
  tier.edition = tier.edition or group.next_turn()
  return { tail = { kind = kind, edition = tier.edition } }
end

-- The `chunk` with this id is stored, and is about to lose its expiry. From now on the group answers for it.
local function note(op)
  due.set("new", op.chunk, now + TIME_TO_FINISH)
  return "done"
end

-- Whether a new chunk is still wanted. If so, it must now be entered in its index or be given up.
local function take_new(lane, kind, chunk)
  if due.time_of("new", chunk.id) then
    due.set("new", chunk.id, nil)
    return true
  end
  if not sorted.score_of(chunks.index_of(lane, kind), chunk.record) then
    due.set("spent", chunk.id, now + chunks.PAUSE)
  end
  return false
end

local function refuse(chunk)
  due.set("spent", chunk.id, now + chunks.PAUSE)
  return "refused"
end

-- The last step: the chunk with this `record` takes the place of the first entries in the tail of a `lane`'s tier of
-- this `kind`. They were read at an `edition`, and `last` is the SHA-1 of the last, which a failover may have lost.
-- Returns "done", or "refused" if they may have changed.
local function finish(op)
  local lane, chunk = lanes.open(op.lane), chunks.parse(op.record)
  local tier, tail = parked.tier_of(lane, op.kind), parked.list_of(lane, op.kind)
  if not take_new(lane, op.kind, chunk) then return "refused" end
  local last = tier.edition == op.edition and redis.call("LRANGE", tail.key, chunk.jobs - 1, chunk.jobs - 1)[1]
  if not last or redis.sha1hex(last) ~= op.last then return refuse(chunk) end
  lists.skip(tail, chunk.jobs)
  tier.low, tier.edition = tier.packed and tier.low or math.max(chunk.jobs, LOWEST), nil
  parked.adjust(tier, "packed", chunk.jobs)
  store.score(chunks.index_of(lane, op.kind), chunk.record, group.next_turn())
  parked.stir(lane)
  return "done"
end

-- A purge has filtered the chunk with this `record`. The chunk with the record `kept` takes its place, if any job is
-- kept. Returns {cleared = how many jobs are gone}, or "refused" if the chunk is no longer in the tier.
local function replace(op)
  local lane, old, new = lanes.open(op.lane), chunks.parse(op.record), op.kept and chunks.parse(op.kept)
  local tier, index = parked.tier_of(lane, op.kind), chunks.index_of(lane, op.kind)
  if new and not take_new(lane, op.kind, new) then return "refused" end
  local score = tier.packed and sorted.score_of(index, old.record)
  if not score then return new and refuse(new) or "refused" end
  chunks.remove(lane, op.kind, old)
  if new then store.score(index, new.record, score) end
  local count = old.jobs - (new and new.jobs or 0)
  tier.loading, tier.trouble = nil, nil
  parked.removed(lane, tier, "packed", count)
  return { cleared = count }
end

-- Adds the entries of the chunk with this `record` to the head of a `lane`'s tier of this `kind`. If the chunk could
-- not be read, `trouble` says why instead. Returns "done", "stuck" or "still_stuck"; or "refused" if it is not next.
local function load_chunk(op)
  local lane = lanes.open(op.lane)
  local tier = parked.tier_of(lane, op.kind)
  local chunk = tier.packed and chunks.first(lane, op.kind)
  if not chunk or chunk.record ~= op.record then return "refused" end
  if op.trouble then
    local is_news = tier.trouble ~= op.trouble
    tier.trouble = op.trouble
    return is_news and "stuck" or "still_stuck"
  end
  for position = op.entry, op.entry + chunk.jobs - 1 do add_to_head(lane, op.kind, ARGV[position]) end
  chunks.remove(lane, op.kind, chunk)
  parked.adjust(tier, "packed", -chunk.jobs)
  tier.low, tier.loading, tier.trouble, lane.is_draining = math.max(chunk.jobs, LOWEST), nil, nil, true
  parked.stir(lane)
  return "done"
end

return { fullest = fullest, begin = begin, note = note, finish = finish, replace = replace, load = load_chunk }

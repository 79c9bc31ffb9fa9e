-- A lane's parked jobs. It has a tier for each priority, and a tier's kind is "high", "lane" or "low".
--
-- A tier's plain jobs are entries in the list KIND:LANE, and `listed` counts them. If that list grows long, its
-- front becomes a head and chunks, as `backlog.chunk` describes. Jobs that have a record are in the sorted set
-- sorted-KIND:LANE by their places, and `sorted` counts them. Those are the jobs that have come back, that are
-- unique, or that are permits. A place is about the time of arrival in microseconds, so a job whose place is in
-- the future has yet to join the lane.
local chunks = require("backlog.chunk")
local entries = require("backlog.entry")
local lanes = require("backlog.lane")
local lists = require("redis.list")
local now = require("redis.clock").now
local records = require("backlog.record")
local sorted = require("redis.sorted")
local store = require("redis.store")

local KINDS, ONLY_NORMAL = { "high", "lane", "low" }, { "lane" }
-- A tier with fewer jobs is never packed, however large they are.
local FEWEST_TO_PACK = 100
local LARGE = 65536

-- Most lanes have only listed jobs of normal priority, and store no `tiers`.
local function tier_of(lane, kind)
  if not lane.tiers then lane.tiers, lane.lists = lane.extra.tiers or { lane = { listed = lane.parked } }, {} end
  lane.tiers[kind] = lane.tiers[kind] or { listed = 0 }
  return lane.tiers[kind]
end

local function kinds_of(lane)
  tier_of(lane, "lane")
  return (lane.tiers.high or lane.tiers.low) and KINDS or ONLY_NORMAL
end

-- `name` is a kind, or "head-" and a kind.
local function list_of(lane, name)
  lane.lists[name] = lane.lists[name] or lists.open(name .. ":" .. lane.id, lane.extra.large)
  return lane.lists[name]
end

-- Says that the lane's next job may be another.
local function stir(lane)
  lane.is_stale, lanes.changed[#lanes.changed + 1] = true, lane
end

-- Adds to one of a tier's counts that is left out at 0.
local function adjust(tier, field, change)
  local count = (tier[field] or 0) + change
  tier[field] = count > 0 and count or nil
end

-- Counts entries that have left a tier's "head", its "packed" part or its "tail".
local function removed(lane, tier, part, count)
  if part == "tail" then tier.edition = nil else adjust(tier, part, -count) end
  tier.listed = tier.listed - count
  lanes.count_parked(lane, -count)
  stir(lane)
end

-- Parks an entry at the back of its tier.
local function append(lane, entry)
  local kind = entries.asks(entry).priority or "lane"
  local tier = tier_of(lane, kind)
  if #entry > LARGE then lane.extra.large = true end
  local list = list_of(lane, kind)
  if tier.listed == 0 then
    list.ended = list.ended or list.scanned == 0
    stir(lane)
  end
  lists.push(list, entry)
  tier.listed = tier.listed + 1
end

-- Adds a job that has a record to its tier, or with -1 takes it out.
local function sort_in(lane, job, change)
  local kind = job.priority or "lane"
  adjust(tier_of(lane, kind), "sorted", change)
  store.score("sorted-" .. kind .. ":" .. lane.id, job.name, change > 0 and job.place)
  lanes.count_parked(lane, change)
  stir(lane)
end

-- A tier's first listed job, which has its `entry` and its `list`. If that job is in a chunk, it has neither.
local function first_listed(lane, kind, tier)
  while tier.listed > 0 do
    if tier.packed and not tier.head then return { arrived = (chunks.first(lane, kind) or {}).oldest or now } end
    local list = list_of(lane, tier.head and "head-" .. kind or kind)
    local entry = lists.peek(list)
    if entry then
      if not (list.job and list.job.entry == entry) then list.job = entries.job(entry) or { arrived = now } end
      list.job.entry, list.job.list = entry, list
      return list.job
    end
    -- The list was deleted from outside, and the count follows it.
    removed(lane, tier, tier.head and "head" or "tail", tier.head or tier.listed)
  end
end

local function first_sorted(lane, kind, tier)
  while tier.sorted do
    local index = "sorted-" .. kind .. ":" .. lane.id
    local name = sorted.first(index)
    local job = name and records.open(name)
    if job and job.state == "parked" then return job end
    -- The record or the index was deleted from outside, and the count follows it.
    local lost = name and 1 or tier.sorted
    if name then store.score(index, name, false) end
    adjust(tier, "sorted", -lost)
    lanes.count_parked(lane, -lost)
  end
end

-- A tier's first job, or nil. One that has left the lane before goes ahead of every listed job.
local function first_in(lane, kind)
  local tier = lane.tiers[kind]
  if not tier then return nil end
  local listed, job = first_listed(lane, kind, tier), tier.sorted and first_sorted(lane, kind, tier)
  local last = kind == "lane" and lane.place or lane.extra[kind] or 0
  if job and (not listed or job.place <= math.max(last, listed.arrived * 1000 + 999)) then return job end
  return listed
end

-- The job that is to go next, or nil if none can yet. Brings up to date what the lane's record says of its jobs:
-- `since`, the `slots` and the `cost` of that job, `stalled` if there is none, when a job `joins`, and `awaits_chunk`.
local function next_job(lane)
  local extra, found = lane.extra, nil
  lane.since, extra.joins, extra.awaits_chunk = nil, nil, nil
  for _, kind in ipairs(kinds_of(lane)) do
    local job = first_in(lane, kind)
    if job and job.name and job.arrived > now then
      extra.joins = math.min(extra.joins or job.arrived, job.arrived)
    elseif job and not (job.name or job.entry) then
      extra.awaits_chunk = true
    elseif not (found or extra.awaits_chunk) then
      found = job
    end
    if job then lane.since = math.min(lane.since or job.arrived, job.arrived) end
  end
  extra.slots, extra.cost = found and found.slots, found and found.cost
  extra.stalled, lane.is_stale = not found and lane.parked > 0 or nil, false
  return found
end

-- Takes a listed job out of its lane. Returns its entry.
local function pop(lane, job)
  local entry, list = job.entry, job.list
  lists.pop(list)
  job.entry, job.list, list.job = nil, nil, nil
  for kind, tier in pairs(lane.tiers) do
    if list == lane.lists[kind] then removed(lane, tier, "tail", 1) end
    if tier.head and list == lane.lists["head-" .. kind] then
      lane.is_draining = true
      removed(lane, tier, "head", 1)
    end
  end
  return entry
end

local function save(lane)
  if lane.is_stale then next_job(lane) end
  local is_plain = true
  for kind, tier in pairs(lane.tiers) do
    local added = lane.lists[kind] and lane.lists[kind].added
    if tier.listed >= FEWEST_TO_PACK and added and added[1] and chunks.worth_packing(tier, added[#added]) then
      chunks.look_soon(lane)
    end
    if tier.packed then chunks.refill(lane, kind, tier, lane.is_draining) end
    if tier.listed == 0 and not tier.sorted then
      lane.tiers[kind] = nil
    elseif kind ~= "lane" or tier.sorted or tier.head or tier.packed or tier.edition then
      is_plain = false
    end
  end
  for _, list in pairs(lane.lists) do lists.save(list) end
  lane.extra.tiers = not is_plain and lane.tiers or nil
  if lane.parked == 0 then lane.extra.large = nil end
end

return {
  KINDS = KINDS, FEWEST_TO_PACK = FEWEST_TO_PACK, tier_of = tier_of, kinds_of = kinds_of, list_of = list_of,
  stir = stir, adjust = adjust, removed = removed, append = append, sort_in = sort_in, first_listed = first_listed,
  first_in = first_in, next_job = next_job, pop = pop, save = save,
}

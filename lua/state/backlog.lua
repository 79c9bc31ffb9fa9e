-- A lane's parked jobs. Only this file touches the lists that hold them.
--
-- A lane has a tier for each priority, and a tier is one list. A filtered purge moves the jobs that it
-- keeps to a second list, which then is the front of the tier, until the purge has been through the rest.
--
-- The lane's record counts them. `parked` is all of them, with the waiters of `flow.permit`. `high` and
-- `low` are {parked, sifted} while those tiers have jobs, and the normal tier's `sifted` is the record's own.
local entries = require("state.entry")
local lanes = require("state.lane")
local lists = require("store.list")
local now = require("store.clock").now
local store = require("store.buffer")

local PRIORITIES, ONLY_NORMAL = { "high", "normal", "low" }, { "normal" }
local MAIN = { high = "high:", normal = "lane:", low = "low:" }
local SIFTED = { high = "sifted-high:", normal = "sifted:", low = "sifted-low:" }

-- By lane and priority, the open tiers: {lane, priority, main, kept}.
local tiers = {}

local function open(lane, priority)
  local of_lane = tiers[lane] or {}
  of_lane[priority] = of_lane[priority]
    or { lane = lane, priority = priority, main = lists.open(MAIN[priority] .. lane.id) }
  tiers[lane] = of_lane
  return of_lane[priority]
end

local function kept(tier)
  tier.kept = tier.kept or lists.open(SIFTED[tier.priority] .. tier.lane.id)
  return tier.kept
end

-- Where a tier's `sifted` is.
local function counts(lane, priority)
  return priority == "normal" and lane.record or lane.record[priority] or { parked = 0 }
end

-- How many jobs of this priority are parked.
local function size(lane, priority)
  local record = lane.record
  if priority ~= "normal" then return counts(lane, priority).parked end
  return record.parked - (record.high and record.high.parked or 0) - (record.low and record.low.parked or 0)
    - (record.waiters and #record.waiters or 0)
end

-- The priorities that the lane may have jobs of, highest first.
local function priorities(lane)
  return (lane.record.high or lane.record.low) and PRIORITIES or ONLY_NORMAL
end

local function highest(lane)
  return lane.record.high and "high" or lane.record.low and size(lane, "normal") == 0 and "low" or "normal"
end

local function front(lane, priority)
  local tier = open(lane, priority)
  return counts(lane, priority).sifted and kept(tier) or tier.main
end

-- Changes a lane's count of what is parked in it, and sees to its place in the line.
local function count(lane, change, priority)
  local record = lane.record
  open(lane, "normal")
  lanes.count(lane, "parked", change)
  if priority == "high" or priority == "low" then
    local of_tier = counts(lane, priority)
    of_tier.parked = of_tier.parked + change
    record[priority] = of_tier.parked > 0 and of_tier or nil
  end
  if change > 0 then
    if not record.ring then require("flow.schedule").enter(lane) end
  else
    record.since = nil
    if record.parked == 0 then record.round, record.permit_went_last = nil, nil end
    if record.parked == 0 and record.ring then require("state.ring").leave(lane) end
  end
end

-- An entry comes into the lane. Returns its priority.
local function take_in(lane, entry)
  local asks = entries.asks(entry)
  if asks.name then require("state.name").enter(lane, asks, entries.header(entry).job_id) end
  return asks.priority or "normal"
end

-- The entry as it will leave the lane: a newer duplicate may have taken its place.
local function current(lane, entry)
  local name = entries.asks(entry).name
  local header = name and entries.header(entry)
  local newer = header and require("state.name").newer(lane, name, header.job_id)
  return newer and entries.with(newer, header.parked_at, header.recoveries) or entry
end

local function let_out(lane, entry)
  local name = entries.asks(entry).name
  if not name then return entry end
  local leaving = current(lane, entry)
  require("state.name").leave(lane, name, (entries.header(entry) or {}).job_id)
  return leaving
end

-- Parks `list[first..last]` at the back of the lane, each in its tier.
local function append(lane, list, first, last)
  local appended, normal = open(lane, "normal").main.appended, 0
  if lane.record.parked == 0 then lane.record.since = (entries.header(list[first]) or {}).parked_at end
  for i = first, last do
    local priority = take_in(lane, list[i])
    if priority == "normal" then
      appended[#appended + 1], normal = list[i], normal + 1
    else
      table.insert(open(lane, priority).main.appended, list[i])
      count(lane, 1, priority)
    end
  end
  if normal > 0 then count(lane, normal) end
end

local function prepend(lane, entry)
  local priority = take_in(lane, entry)
  local of_tier = counts(lane, priority)
  table.insert(front(lane, priority).prepended, entry)
  of_tier.sifted, lane.record.since = of_tier.sifted and of_tier.sifted + 1, nil
  count(lane, 1, priority)
end

-- The first entry of a priority, or else of the highest that has any.
local function peek(lane, priority)
  return lists.peek(front(lane, priority or highest(lane)))
end

-- Takes that entry. If the list was deleted from outside, it gives nil, and the count follows.
local function pop(lane, priority)
  priority = priority or highest(lane)
  local of_tier, entry = counts(lane, priority), lists.pop(front(lane, priority))
  local gone = math.min(entry and 1 or of_tier.sifted or math.huge, size(lane, priority))
  of_tier.sifted = of_tier.sifted and of_tier.sifted > gone and of_tier.sifted - gone or nil
  count(lane, -gone, priority)
  if not entry then require("state.group").damaged_at = now end
  return entry and let_out(lane, entry)
end

-- Goes through a tier's entries that no filtered purge has reached. `judge` says "discard" or "keep",
-- or nil to stop. Returns whether it came to the tier's end.
local function sift(lane, priority, judge)
  local tier, of_tier = open(lane, priority), counts(lane, priority)
  while lists.peek(tier.main) do
    local verdict = judge(current(lane, lists.peek(tier.main)))
    if not verdict then return false end
    local entry = lists.pop(tier.main)
    if verdict == "discard" then
      let_out(lane, entry)
      count(lane, -math.min(1, size(lane, priority)), priority)
    else
      table.insert(kept(tier).appended, entry)
      of_tier.sifted = (of_tier.sifted or 0) + 1
    end
  end
  tier.sifted_to_end = true
  return true
end

-- Up to `most` of a tier's stored entries, from a position on. They are read in growing runs, so that
-- large entries end the page, at `most_bytes`, before many are loaded.
local function page(lane, priority, from, most, most_bytes)
  local tier, found, bytes, run, sifted = open(lane, priority), {}, 0, 1, counts(lane, priority).sifted or 0
  while #found < most and bytes < most_bytes do
    local list, at = tier.main, from + #found - sifted
    if at < 0 then list, at = kept(tier), from + #found end
    local read = redis.call("LRANGE", list.key, at, at + math.min(run, most - #found) - 1)
    if #read == 0 then break end
    for _, stored in ipairs(read) do
      found[#found + 1] = current(lane, stored)
      bytes = bytes + #found[#found]
    end
    run = math.min(run * 16, math.ceil(most_bytes * #found / (bytes + 1)))
  end
  return found
end

-- How many of a tier's jobs a filtered purge has kept.
local function sifted(lane, priority)
  return counts(lane, priority).sifted or 0
end

-- How many entries a tier has stored: in all, and in its sifted list.
local function lengths(lane, priority)
  local tier = open(lane, priority)
  local in_kept = redis.call("LLEN", kept(tier).key)
  return in_kept + redis.call("LLEN", tier.main.key), in_kept
end

-- For a repair: takes a tier's counts from its lists. The caller sees to the lane's place in a ring.
local function recount(lane, priority)
  local parked, in_kept = lengths(lane, priority)
  lanes.count(lane, "parked", parked - size(lane, priority))
  if priority ~= "normal" then lane.record[priority] = parked > 0 and { parked = parked } or nil end
  counts(lane, priority).sifted, lane.record.since = in_kept > 0 and in_kept or nil, nil
end

-- When the lane's oldest job was parked; nil if it has only waiters.
local function oldest(lane)
  local since
  for _, priority in ipairs(priorities(lane)) do
    local header = size(lane, priority) > 0 and entries.header(peek(lane, priority) or "")
    if header and not (since and since < header.parked_at) then since = header.parked_at end
  end
  return since or lane.record.parked > #(lane.record.waiters or {}) and now or nil
end

local function save(tier)
  local of_tier = counts(tier.lane, tier.priority)
  if tier.sifted_to_end and of_tier.sifted and lists.peek(kept(tier)) then
    -- A filtered purge has emptied the main list, so the sifted one takes its name.
    while lists.peek(tier.main) do table.insert(tier.kept.appended, lists.pop(tier.main)) end
    lists.save(tier.kept)
    store.write({ "RENAME", tier.kept.key, tier.main.key })
    of_tier.sifted = nil
  else
    lists.save(tier.main)
    if tier.kept then lists.save(tier.kept) end
  end
end

require("flow.report").before_saving(function()
  for lane, of_lane in pairs(tiers) do
    if lane.record.parked > 0 and not lane.record.since then lane.record.since = oldest(lane) end
    for _, tier in pairs(of_lane) do save(tier) end
  end
end)

return {
  PRIORITIES = PRIORITIES, priorities = priorities, size = size, sifted = sifted, count = count,
  append = append, prepend = prepend, peek = peek, pop = pop, sift = sift, page = page, lengths = lengths,
  recount = recount,
}

-- A lane's parked jobs. Only this file touches the lists that hold them.
--
-- A lane has a tier for each priority, and a tier is one list. A filtered purge moves the jobs that it
-- keeps to a second list, which then is the front of the tier, until the purge has been through the rest.
-- Either list may grow long, and be spread over other nodes by `state.spread`.
--
-- The lane's record counts them. `parked` is all of them, with the waiters of `flow.permit`. `high` and
-- `low` are {parked, sifted} while those tiers have jobs, and the normal tier's `sifted` is the record's own.
-- `stalled` says that one of its lists is waiting for a chunk. `large` says that it has had a large entry
-- since it was last empty, so that its entries are read one at a time.
local entries = require("state.entry")
local lanes = require("state.lane")
local lists = require("store.list")
local now = require("store.clock").now
local store = require("store.buffer")

local PRIORITIES, ONLY_NORMAL = { "high", "normal", "low" }, { "normal" }
local MAIN = { high = "high", normal = "lane", low = "low" }
local SIFTED = { high = "sifted-high", normal = "sifted", low = "sifted-low" }

-- A list's kind is the start of its name. By kind, the priority that it is for.
local KINDS = {
  high = "high", lane = "normal", low = "low", ["sifted-high"] = "high", sifted = "normal", ["sifted-low"] = "low",
}

-- A list with fewer jobs is never spread, however large they are.
local FEWEST_TO_SPREAD = 100

local LARGE = 65536

local function open_list(lane, kind)
  local list = lists.open(kind .. ":" .. lane.id, lane.record.large)
  list.lane, list.kind = lane, kind
  if lane.record.spread and lane.record.spread[kind] then require("state.spread").attach(list) end
  return list
end

-- The module that has `peek`, `pop`, `prepend` and `save` for this list.
local function way(list)
  return list.spread and require("state.spread") or lists
end

local function first_of(list)
  return way(list).peek(list)
end

local function waits(list)
  return list.spread ~= nil and require("state.spread").is_waiting(list)
end

-- By lane and priority, the open tiers: {lane, priority, main, kept}.
local tiers = {}

local function open(lane, priority)
  local of_lane = tiers[lane] or {}
  of_lane[priority] = of_lane[priority]
    or { lane = lane, priority = priority, main = open_list(lane, MAIN[priority]) }
  tiers[lane] = of_lane
  return of_lane[priority]
end

local function kept(tier)
  tier.kept = tier.kept or open_list(tier.lane, SIFTED[tier.priority])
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
    if record.parked == 0 then record.round, record.permit_went_last, record.large = nil, nil, nil end
    if record.parked == 0 and record.ring then require("state.ring").leave(lane) end
  end
end

-- An entry comes into the lane. Returns its priority.
local function take_in(lane, entry)
  if #entry > LARGE then lane.record.large = true end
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
  local of_tier, list = counts(lane, priority), front(lane, priority)
  way(list).prepend(list, entry)
  of_tier.sifted, lane.record.since = of_tier.sifted and of_tier.sifted + 1, nil
  count(lane, 1, priority)
end

-- The first entry of a priority, or else of the highest that has any.
local function peek(lane, priority)
  return first_of(front(lane, priority or highest(lane)))
end

-- Whether that entry is in a chunk, so that there is none to take until the chunk is loaded.
local function is_waiting(lane, priority)
  return lane.record.spread ~= nil and waits(front(lane, priority or highest(lane)))
end

local function removed_from_front(lane, priority, gone)
  local of_tier = counts(lane, priority)
  gone = math.min(gone, size(lane, priority))
  of_tier.sifted = of_tier.sifted and of_tier.sifted > gone and of_tier.sifted - gone or nil
  count(lane, -gone, priority)
end

-- Takes that entry, unless the lane is waiting. If the list was deleted from outside, it gives nil, and
-- the count follows.
local function pop(lane, priority)
  priority = priority or highest(lane)
  local list = front(lane, priority)
  local entry, gone = way(list).pop(list)
  if gone == 0 then return nil end
  removed_from_front(lane, priority, entry and 1 or gone or counts(lane, priority).sifted or math.huge)
  if not entry then require("state.group").damaged_at = now end
  return entry and let_out(lane, entry)
end

-- A lane that was waiting has left its ring. Now that it may have a job to give, it joins the line again.
local function go_on(lane)
  lane.record.since = nil
  if lane.record.parked > 0 and not lane.record.ring then require("flow.schedule").enter(lane) end
end

-- The chunk that a tier is waiting for; nil if its index has lost it.
local function awaited(lane, priority)
  return require("state.spread").next_chunk(front(lane, priority))
end

-- Discards that chunk unread. None of its jobs may have a name.
local function discard_awaited(lane, priority)
  local jobs = awaited(lane, priority).jobs
  require("state.spread").remove_chunk(front(lane, priority))
  removed_from_front(lane, priority, jobs)
  go_on(lane)
end

-- Goes through a tier's entries that no filtered purge has reached. `judge` says "discard" or "keep",
-- or nil to stop. Returns "done" at the tier's end, "load" if the rest is waiting, or else "again".
local function sift(lane, priority, judge)
  local tier, of_tier = open(lane, priority), counts(lane, priority)
  while first_of(tier.main) do
    local verdict = judge(current(lane, first_of(tier.main)))
    if not verdict then return "again" end
    local entry = way(tier.main).pop(tier.main)
    if verdict == "discard" then
      let_out(lane, entry)
      count(lane, -math.min(1, size(lane, priority)), priority)
    else
      table.insert(kept(tier).appended, entry)
      of_tier.sifted = (of_tier.sifted or 0) + 1
    end
  end
  if waits(tier.main) then return "load" end
  if tier.main.spread and tier.main.spread.head > 0 then
    -- Its head was deleted from outside, and the count follows.
    count(lane, -select(2, way(tier.main).pop(tier.main)), priority)
    require("state.group").damaged_at = now
    return "again"
  end
  tier.sifted_to_end = true
  return "done"
end

-- Up to `most` of a tier's stored entries, from a position on. They are read in growing runs, so that
-- large entries end the page, at `most_bytes`, before many are loaded. A chunk ends it too: if the position
-- is in one, the second result is {its record, the position in it}. The record is empty if it is lost.
local function page(lane, priority, from, most, most_bytes)
  local tier, found, bytes, run, sifted = open(lane, priority), {}, 0, 1, counts(lane, priority).sifted or 0
  if lane.record.large then most = math.min(most, 32) end
  while #found < most and bytes < most_bytes do
    local list, at = tier.main, from + #found - sifted
    if at < 0 then list, at = kept(tier), from + #found end
    local key, chunk = list.key, nil
    if list.spread then key, at, chunk = require("state.spread").locate(list, at) end
    if not key then return found, not found[1] and { chunk and chunk.record or "", at or 0 } or nil end
    local read = redis.call("LRANGE", key, at, at + math.min(run, most - #found) - 1)
    if #read == 0 then break end
    for _, stored in ipairs(read) do
      found[#found + 1] = current(lane, stored)
      bytes = bytes + #found[#found]
    end
    run = lane.record.large and 1 or math.min(run * 16, math.ceil(most_bytes * #found / (bytes + 1)))
  end
  return found
end

-- How many of a tier's jobs a filtered purge has kept.
local function sifted(lane, priority)
  return counts(lane, priority).sifted or 0
end

local function list_of(lane, kind)
  local tier = open(lane, KINDS[kind])
  return kind == tier.main.kind and tier.main or kept(tier)
end

local function main_kind(kind)
  return MAIN[KINDS[kind]]
end

-- The lists that may have jobs.
local function lists_of(lane)
  local found = {}
  for _, priority in ipairs(priorities(lane)) do
    local tier = open(lane, priority)
    if sifted(lane, priority) > 0 then found[#found + 1] = kept(tier) end
    found[#found + 1] = tier.main
  end
  return found
end

-- How many jobs one list has.
local function length(list)
  local priority = KINDS[list.kind]
  local in_kept = sifted(list.lane, priority)
  return list.kind == MAIN[priority] and size(list.lane, priority) - in_kept or in_kept
end

-- How a list is spread, going by what is stored. A repair says which lanes `may_be_spread` unknown to their records.
local function as_stored(list)
  return (list.spread or list.lane.may_be_spread) and require("state.spread").as_stored(list) or nil
end

-- How many entries a list has stored, and whether they are spread as the lane's record says.
local function stored_length(list)
  local stored, noted = as_stored(list), list.spread
  local in_tail = redis.call("LLEN", list.key)
  if not stored then return in_tail, not noted end
  local packed = stored.to - stored.from
  return in_tail + stored.head + packed,
    noted ~= nil and stored.head == noted.head and packed == noted.to - noted.from
      and (packed == 0 or stored.from == noted.from)
end

-- How many entries a tier has stored, in all and in its sifted list; and whether they are spread as its record says.
local function lengths(lane, priority)
  local tier = open(lane, priority)
  local in_kept, kept_agrees = stored_length(kept(tier))
  local in_main, main_agrees = stored_length(tier.main)
  return in_kept + in_main, in_kept, kept_agrees and main_agrees
end

-- For a repair: takes a tier's counts from its lists. The caller sees to the lane's place in a ring.
local function recount(lane, priority)
  local tier, parked, in_kept = open(lane, priority), lengths(lane, priority)
  for _, list in ipairs({ tier.main, kept(tier) }) do
    local stored = as_stored(list)
    if list.spread then require("state.spread").detach(list) end
    if stored then require("state.spread").attach(list, stored) end
  end
  lanes.count(lane, "parked", parked - size(lane, priority))
  if priority ~= "normal" then lane.record[priority] = parked > 0 and { parked = parked } or nil end
  counts(lane, priority).sifted, lane.record.since = in_kept > 0 and in_kept or nil, nil
end

-- When the lane's oldest job was parked; nil if it has only waiters.
local function oldest(lane)
  local since
  for _, priority in ipairs(priorities(lane)) do
    local header = size(lane, priority) > 0 and entries.header(peek(lane, priority) or "")
    local at = header and header.parked_at or is_waiting(lane, priority) and (awaited(lane, priority) or {}).oldest
    if at and not (since and since < at) then since = at end
  end
  return since or lane.record.parked > #(lane.record.waiters or {}) and now or nil
end

local function save_list(list)
  local grew = list.appended[1] and length(list)
  if grew and grew >= FEWEST_TO_SPREAD and require("flow.packing").worth(list, grew) then
    require("state.move").look_soon(list.lane)
  end
  way(list).save(list)
end

local function save(tier)
  local of_tier, main = counts(tier.lane, tier.priority), tier.main
  if not (tier.sifted_to_end and of_tier.sifted and (kept(tier).spread or lists.peek(kept(tier)))) then
    save_list(main)
    return tier.kept and save_list(tier.kept)
  end
  -- A filtered purge has emptied the main list, so the sifted one takes its name.
  while first_of(main) do table.insert(tier.kept.appended, (way(main).pop(main))) end
  way(main).save(main)
  if tier.kept.spread then
    require("state.spread").save_as(tier.kept, main)
  else
    lists.save(tier.kept)
    store.write({ "RENAME", tier.kept.key, main.key })
  end
  of_tier.sifted = nil
end

require("flow.report").before_saving(function()
  for lane, of_lane in pairs(tiers) do
    local record = lane.record
    if record.parked > 0 and not record.since then record.since = oldest(lane) end
    for _, tier in pairs(of_lane) do save(tier) end
    record.stalled = record.spread and require("state.spread").is_stalled(record) or nil
  end
end)

return {
  PRIORITIES = PRIORITIES, priorities = priorities, size = size, sifted = sifted, count = count,
  append = append, prepend = prepend, peek = peek, pop = pop, sift = sift, page = page, lengths = lengths,
  recount = recount,
  KINDS = KINDS, FEWEST_TO_SPREAD = FEWEST_TO_SPREAD, main_kind = main_kind, list_of = list_of, lists_of = lists_of,
  length = length, current = current, is_waiting = is_waiting, awaited = awaited, discard_awaited = discard_awaited,
  go_on = go_on,
}

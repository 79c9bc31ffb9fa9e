-- A lane's parked jobs. Only this file touches the lists that hold them.
--
-- They are one list, `lane:ID`. A filtered purge moves the jobs that it keeps to a second,
-- `sifted:ID`, which then is the front of the lane, until the purge has been through the rest.
local entries = require("state.entry")
local lanes = require("state.lane")
local lists = require("store.list")
local now = require("store.clock").now
local store = require("store.buffer")

-- By lane, its open lists.
local main_lists, sifted_lists = {}, {}

local function main(lane)
  main_lists[lane] = main_lists[lane] or lists.open("lane:" .. lane.id)
  return main_lists[lane]
end

local function sifted(lane)
  main(lane)
  sifted_lists[lane] = sifted_lists[lane] or lists.open("sifted:" .. lane.id)
  return sifted_lists[lane]
end

local function front(lane)
  return lane.record.sifted and sifted(lane) or main(lane)
end

local function added(lane, count)
  lanes.count(lane, "parked", count)
  if not lane.record.ring then require("flow.schedule").enter(lane) end
end

local function removed(lane, count)
  local record = lane.record
  lanes.count(lane, "parked", -math.min(count, record.parked))
  record.since = nil
  if record.parked == 0 and record.ring then require("state.ring").leave(lane) end
end

-- Parks `list[first..last]` at the back of the lane.
local function append(lane, list, first, last)
  local appended = main(lane).appended
  for i = first, last do appended[#appended + 1] = list[i] end
  if lane.record.parked == 0 then lane.record.since = (entries.header(list[first]) or {}).parked_at end
  added(lane, last - first + 1)
end

local function prepend(lane, entry)
  table.insert(front(lane).prepended, entry)
  lane.record.sifted, lane.record.since = lane.record.sifted and lane.record.sifted + 1, nil
  added(lane, 1)
end

local function peek(lane)
  return lists.peek(front(lane))
end

-- Takes the first entry. If the list was deleted from outside, it gives nil, and the count follows.
local function pop(lane)
  local record, entry = lane.record, lists.pop(front(lane))
  local gone = entry and 1 or record.sifted or record.parked
  record.sifted = record.sifted and record.sifted > gone and record.sifted - gone or nil
  removed(lane, gone)
  return entry
end

-- Goes through the entries that no filtered purge has reached. `judge` says "discard" or "keep",
-- or nil to stop. Returns whether it came to the lane's end.
local function sift(lane, judge)
  local rest = main(lane)
  while lists.peek(rest) do
    local verdict = judge(lists.peek(rest))
    if not verdict then return false end
    local entry = lists.pop(rest)
    if verdict == "discard" then
      removed(lane, 1)
    else
      table.insert(sifted(lane).appended, entry)
      lane.record.sifted = (lane.record.sifted or 0) + 1
    end
  end
  lane.sifted_to_end = true
  return true
end

-- Up to `count` of the stored entries, from a position on. They are read in growing runs, so that
-- large entries end the page, at `most_bytes`, before many are loaded.
local function page(lane, from, count, most_bytes)
  local found, bytes, run, kept = {}, 0, 1, lane.record.sifted or 0
  while #found < count and bytes < most_bytes do
    local list, at = main(lane), from + #found - kept
    if at < 0 then list, at = sifted(lane), from + #found end
    local read = redis.call("LRANGE", list.key, at, at + math.min(run, count - #found) - 1)
    if #read == 0 then break end
    for _, entry in ipairs(read) do found[#found + 1], bytes = entry, bytes + #entry end
    run = math.min(run * 16, math.ceil(most_bytes * #found / (bytes + 1)))
  end
  return found
end

-- How many entries are stored: in all, and in the sifted list.
local function lengths(lane)
  local kept = redis.call("LLEN", sifted(lane).key)
  return kept + redis.call("LLEN", main(lane).key), kept
end

-- For a repair: takes the lane's counts from its lists. The caller sees to its place in a ring.
local function recount(lane)
  local record, parked, kept = lane.record, lengths(lane)
  lanes.count(lane, "parked", parked - record.parked)
  record.sifted, record.since = kept > 0 and kept or nil, nil
end

-- Once a filtered purge has emptied the main list, the sifted one takes its name.
local function save_as_one(lane)
  local kept, rest = sifted(lane), main(lane)
  while lists.peek(rest) do table.insert(kept.appended, lists.pop(rest)) end
  lists.save(kept)
  store.write({ "RENAME", kept.key, rest.key })
  lane.record.sifted = nil
end

require("flow.report").before_saving(function()
  for lane, list in pairs(main_lists) do
    local record = lane.record
    if record.parked > 0 and not record.since then
      local header = entries.header(peek(lane) or "")
      record.since = header and header.parked_at or now
    end
    if lane.sifted_to_end and record.sifted and peek(lane) then
      save_as_one(lane)
    else
      lists.save(list)
      if sifted_lists[lane] then lists.save(sifted_lists[lane]) end
    end
  end
end)

return {
  append = append, prepend = prepend, peek = peek, pop = pop, sift = sift, page = page, lengths = lengths,
  recount = recount,
}

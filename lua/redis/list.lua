-- A Redis list as it will be once this call's changes are written. Entries join at its back, and leave at its front.
local store = require("redis.store")

-- Stored entries are read in growing runs, up to about this many bytes, going by the last one read.
local RUN_BYTES, LONGEST_RUN = 65536, 32
-- No entry is this. It marks the places of those that are discarded.
local GAP = ""

-- If the list may have `large` entries, they are read one at a time.
local function open(name, large)
  return {
    key = store.base .. name, large = large, scanned = 0, read = {}, taken = 0, skipped = 0, added = {}, from = 1,
  }
end

local function read_on(list)
  local read, at = list.read, list.scanned
  local run = list.large and 1 or not read[1] and 2
    or math.min(3 * #read, LONGEST_RUN, math.ceil(RUN_BYTES / (#read[#read] + 1)))
  local found = redis.call("LRANGE", list.key, string.format("%d", at), string.format("%d", at + run - 1))
  for i = 1, #found do
    if not (list.gaps and list.gaps[at + i - 1]) then read[#read + 1] = found[i] end
  end
  list.scanned, list.ended = at + #found, #found < run
end

-- The first entry, or nil.
local function peek(list)
  while list.taken == #list.read and not list.ended do read_on(list) end
  return list.read[list.taken + 1] or list.added[list.from]
end

-- Removes the entry that `peek` gave.
local function pop(list)
  if list.taken < #list.read then list.taken = list.taken + 1 else list.from = list.from + 1 end
end

local function push(list, entry)
  list.added[#list.added + 1] = entry
end

-- Removes the first stored entries unread. None may have been taken.
local function skip(list, count)
  list.skipped, list.scanned, list.read, list.ended = count, count, {}, false
end

-- Removes the stored entries between two positions whose SHA-1 is in the set `doomed`. None may have been
-- taken. Returns how many.
local function discard(list, from, to, doomed)
  local gaps, count = {}, 0
  for i, entry in ipairs(redis.call("LRANGE", list.key, from, to - 1)) do
    if doomed[redis.sha1hex(entry)] then
      gaps[from + i - 1], count = true, count + 1
      store.write({ "LSET", list.key, from + i - 1, GAP })
    end
  end
  local is_near_back = count > 0 and from > redis.call("LLEN", list.key) / 2
  if count > 0 then store.write({ "LREM", list.key, is_near_back and -count or count, GAP }) end
  list.gaps, list.scanned, list.read, list.ended = gaps, 0, {}, false
  return count
end

-- Whether its stored entries are still where a reader found them.
local function is_untouched(list)
  return list.taken + list.skipped == 0 and not list.gaps
end

local function save(list)
  local removed, added = list.skipped + list.taken, list.added
  if removed > 0 then store.write({ "LTRIM", list.key, string.format("%d", removed), "-1" }) end
  for first = list.from, #added, 2000 do
    store.write({ "RPUSH", list.key, unpack(added, first, math.min(first + 1999, #added)) })
  end
end

return {
  open = open, peek = peek, pop = pop, push = push, skip = skip, discard = discard, is_untouched = is_untouched,
  save = save,
}

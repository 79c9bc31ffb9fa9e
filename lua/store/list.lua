-- A Redis list as it will be once this call's changes are written. Its entries are, in order:
-- `prepended` from last to first, the stored ones but the first `skipped` and then `taken`, and
-- `appended` from `from` on.
local store = require("store.buffer")

-- Stored entries are read in growing runs, up to about this many bytes, going by the last one read.
local RUN_BYTES, LONGEST_RUN = 65536, 32

-- If the list may have `large` entries, they are read one at a time.
local function open(name, large)
  return {
    key = store.base .. name, large = large,
    prepended = {}, skipped = 0, read = {}, taken = 0, ended = false, appended = {}, from = 1,
  }
end

local function read_on(list)
  local read, count = list.read, #list.read
  local run = list.large and 1 or count == 0 and 2
    or math.min(3 * count, LONGEST_RUN, math.ceil(RUN_BYTES / (#read[count] + 1)))
  local at = list.skipped + count
  local found = redis.call("LRANGE", list.key, string.format("%d", at), string.format("%d", at + run - 1))
  for i = 1, #found do read[count + i] = found[i] end
  list.ended = #found < run
end

-- The first entry, or nil.
local function peek(list)
  local prepended = list.prepended[#list.prepended]
  if prepended then return prepended end
  if list.taken == #list.read and not list.ended then read_on(list) end
  return list.read[list.taken + 1] or list.appended[list.from]
end

local function pop(list)
  local entry = peek(list)
  if #list.prepended > 0 then
    list.prepended[#list.prepended] = nil
  elseif list.taken < #list.read then
    list.taken = list.taken + 1
  elseif entry then
    list.from = list.from + 1
  end
  return entry
end

-- Removes the first stored entries unread. None may have been taken.
local function skip(list, count)
  list.skipped, list.read, list.ended = list.skipped + count, {}, false
end

-- The entry that was appended last, or nil.
local function last(list)
  return list.appended[#list.appended] or redis.call("LRANGE", list.key, -1, -1)[1]
end

local function prepend(list, entry)
  table.insert(list.prepended, entry)
end

local function push(list, verb, entries, from)
  for first = from, #entries, 2000 do
    store.write({ verb, list.key, unpack(entries, first, math.min(first + 1999, #entries)) })
  end
end

local function save(list)
  local removed = list.skipped + list.taken
  if removed > 0 then store.write({ "LTRIM", list.key, string.format("%d", removed), "-1" }) end
  if list.prepended[1] then push(list, "LPUSH", list.prepended, 1) end
  if list.appended[1] then push(list, "RPUSH", list.appended, list.from) end
end

return { open = open, peek = peek, pop = pop, prepend = prepend, skip = skip, last = last, save = save }

-- What a limit has spent, and when: a string of slices, oldest first. A slice is the time of its last start,
-- and the starts and the cost so far. So what was spent in any period is a difference between two slices.
--
-- A start counts as if it came at the end of its slice, which can only delay a job. A slice is at most a
-- 32nd as wide as it is old, or as the shortest period, so a rate loses little and the string stays short.
--
-- A limit's `spent` has the `slices`, the length at which they are `full` and are joined, when the `last` job started,
-- and for how long a start `lasts`. `paced` only saves time: it is when each rate will have saved up a whole burst.
local exact_now = require("redis.clock").exact

local LAYOUT, SIZE, FINENESS = "<ddd", 24, 32
local TIME, STARTS, COST = 1, 2, 3
-- The first slice stands for all that has been forgotten.
local NOTHING = struct.pack(LAYOUT, 0, 0, 0)

local function slice(slices, index)
  return struct.unpack(LAYOUT, slices, (index - 1) * SIZE + 1)
end

local function value(slices, index, field)
  return (struct.unpack("<d", slices, (index - 1) * SIZE + field * 8 - 7))
end

-- The first slice whose `field` is at least `least`, or the position after the last.
local function search(slices, field, least)
  local low, high = 1, #slices / SIZE + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if value(slices, middle, field) < least then low = middle + 1 else high = middle end
  end
  return low
end

-- How much of a field was spent in the last `period`.
local function within(slices, field, period)
  local before = search(slices, TIME, exact_now - period + 1e-3) - 1
  return value(slices, #slices / SIZE, field) - value(slices, before, field)
end

-- The time after which at most `most` of a field was spent.
local function since_at_most(slices, field, most)
  return value(slices, search(slices, field, value(slices, #slices / SIZE, field) - most), TIME)
end

local function share_a_slice(earlier, later, shortest)
  local width = 2 ^ (select(2, math.frexp(math.max(exact_now - later, shortest) / FINENESS)) - 1)
  return math.floor(earlier / width) == math.floor(later / width)
end

-- Forgets what is older than `longest`, and joins slices as they age.
local function compact(slices, shortest, longest)
  local kept, last = {}, #slices / SIZE
  local first = search(slices, TIME, exact_now - longest) - 1
  for index = first, last do
    local time, starts, cost = slice(slices, index)
    if index == first or index == last or not share_a_slice(time, value(slices, index + 1, TIME), shortest) then
      kept[#kept + 1] = struct.pack(LAYOUT, index == first and 0 or time, starts, cost)
    end
  end
  return table.concat(kept)
end

local function add(slices, cost, shortest)
  local time, starts, so_far = slice(slices, #slices / SIZE)
  local before = share_a_slice(time, exact_now, shortest) and slices:sub(1, -SIZE - 1) or slices
  return before .. struct.pack(LAYOUT, math.max(time, exact_now), starts + 1, so_far + cost)
end

-- Changes the cost of a start, if its slice is still there.
local function correct(slices, started, more)
  local from, last = search(slices, TIME, started), #slices / SIZE
  if from > last then return slices end
  local parts = { slices:sub(1, (from - 1) * SIZE) }
  more = math.max(more, value(slices, from - 1, COST) - value(slices, from, COST))
  for index = from, last do
    local time, starts, cost = slice(slices, index)
    parts[#parts + 1] = struct.pack(LAYOUT, time, starts, cost + more)
  end
  return table.concat(parts)
end

-- Calls `visit` with the time, the starts and the cost of each slice.
local function each(slices, visit)
  for index = 2, #slices / SIZE do
    local time, starts, cost = slice(slices, index)
    visit(time, starts - value(slices, index - 1, STARTS), cost - value(slices, index - 1, COST))
  end
end

return {
  NOTHING = NOTHING, STARTS = STARTS, COST = COST, within = within, since_at_most = since_at_most,
  compact = compact, add = add, correct = correct, each = each,
}

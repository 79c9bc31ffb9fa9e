-- Lanes. A lane is the jobs of one worker that have the same keys. Its id is the worker's name, then
--   "\2"            if it is for permits, which take turns with jobs as any two lanes do
--   "\1" and an id  for the limit of each further key
--   a tab and KEY   if it has a key
--
-- An open lane has its `limits`: its keys, then its worker and its group. A lane is stored as a row of values. It
-- starts with `parked`, `ready`, `running`, `used`, `reserved` and `width`, which are as in a limit, and goes on with:
--   place            the place of the last job of normal priority that has left it. Places say in which order jobs go
--   since            when its oldest parked job arrived
--   line             the limit in whose line it waits, as a position in `limits`
--   turn, level      what its score in that line is made of
--   extra            a map of what most lanes lack, which may have:
--
--   tiers            see `backlog.parked`. It is left out if all its jobs are entries in `lane:LANE`
--   high, low        what `place` is, for those priorities
--   slots, cost      what its next job asks for
--   stalled, joins   true if none of its parked jobs can go yet, and when a debounced or scheduled job joins it
--   awaits_chunk     true while its next jobs are in a chunk
--   misses           how often it has been first in a line and stopped elsewhere
--   weight, round    its weight, and {last, left}: the turn at which its rotation ends, and the starts left until then
--   large            true if it has had a large entry since it was last empty, so that its entries are read one by one
--   aside            how many of its jobs are set aside
--   timer, look_at   its two times in `due`
local limits = require("limits.limit")
local sorted = require("redis.sorted")
local store = require("redis.store")

-- At most this many of a key's lanes are looked at, unless all are asked for.
local LANES_LISTED = 200
local NOT_WAITING = {}

local by_id, opened = {}, {}
-- The lanes whose next job or whose slots have changed, for the scheduler to look at.
local changed = {}

local function limits_of(id)
  local name, marks, tab, key = id:match("^([^\1\2\t]*)([^\t]*)(\t?)(.*)$")
  local first = tab == "" and limits.open("n:" .. name, "n") or limits.open("k:" .. key, "k")
  local list = { first, limits.open("w:" .. name, "w"), limits.whole }
  if marks == "" then return list end
  for further in marks:gmatch("\1([^\1]*)") do table.insert(list, #list - 1, limits.open(further)) end
  return list, marks:byte() == 2
end

local function open(id)
  local lane = by_id[id]
  if lane then return lane end
  local stored, list, for_permits = store.get("semaphores", "l:" .. id), limits_of(id)
  local parked, ready, running, used, reserved, width, place, since, line, turn, level, extra = 0, 0, 0, 0, 0, 0, 0
  if stored then
    parked, ready, running, used, reserved, width, place, since, line, turn, level, extra = cmsgpack.unpack(stored)
  end
  line = line and list[line]
  lane = {
    parked = parked, ready = ready, running = running, used = used, reserved = reserved, width = width, place = place,
    since = since, line = line, turn = turn, level = level, extra = extra or {},
    id = id, limits = list, key = list[1], worker = list[#list - 1], for_permits = for_permits,
    stored = stored and ((since or line) and { since = since, line = line, turn = turn, level = level } or NOT_WAITING),
  }
  by_id[id], opened[#opened + 1] = lane, lane
  return lane
end

local function encode(lane)
  local line
  for position = 1, lane.line and #lane.limits or 0 do
    if lane.limits[position] == lane.line then line = position end
  end
  return cmsgpack.pack(lane.parked, lane.ready, lane.running, lane.used, lane.reserved, lane.width, lane.place,
    lane.since, line, lane.turn, lane.level, lane.extra)
end

-- Counts `change` more parked jobs in the lane and in each of its limits.
local function count_parked(lane, change)
  local list = lane.limits
  for i = 0, #list do
    local counts = list[i] or lane
    counts.parked = counts.parked + change
  end
  changed[#changed + 1] = lane
end

local function count_aside(lane, change)
  for i = 0, #lane.limits do
    local extra = (lane.limits[i] or lane).extra
    local aside = (extra.aside or 0) + change
    extra.aside = aside > 0 and aside or nil
  end
end

-- Counts a job as `ready` more and as `running` more, where each is -1, 0 or 1.
local function count_held(lane, job, ready, running)
  local list, slots, cost = lane.limits, (ready + running) * (job.slots or 1), ready * (job.cost or 1)
  for i = 0, #list do
    local counts = list[i] or lane
    counts.running, counts.used = counts.running + running, counts.used + slots
    if ready ~= 0 then counts.ready, counts.reserved = counts.ready + ready, counts.reserved + cost end
    -- Only once a ready job has started can a rate tell when it has room for the next.
    if i > 0 and counts.waiting > 0 and (slots < 0 and counts.size >= 0 or ready < 0 and counts.rates) then
      limits.freed[#limits.freed + 1] = counts
    end
  end
  -- Its slots decide its level in its line, and that of its key's other lanes.
  local has_a_level = (lane.level or 0) > 0 or lane.key.extra.lanes and list[#list].parked > 0
  if slots ~= 0 and has_a_level then changed[#changed + 1] = lane end
end

-- A key's lanes. Its record names one, and `extra.lanes` counts the others, which are in a sorted set.
-- Their score there is 1 if they have further keys, and those are left out for `only_plain`.
local function of(key, most, only_plain)
  local list = { key.lane and open(key.lane) or nil }
  local last = only_plain and 0 or 1
  for _, found in ipairs(key.extra.lanes and sorted.range("lanes:" .. key.id, 0, last, most or LANES_LISTED) or {}) do
    list[#list + 1] = open(found.member)
  end
  return list
end

-- Enters a lane among those of a key, or takes it out.
local function list_at(key, lane, is_there)
  if key.lane == lane.id or is_there and not key.lane then
    key.lane = is_there and lane.id or nil
    return
  end
  local others = (key.extra.lanes or 0) + (is_there and 1 or -1)
  key.extra.lanes = others > 0 and others or nil
  store.score("lanes:" .. key.id, lane.id, is_there and (#lane.limits > 3 and 1 or 0))
end

return {
  by_id = by_id, opened = opened, changed = changed, open = open, encode = encode, count_parked = count_parked,
  count_aside = count_aside, count_held = count_held, of = of, list_at = list_at,
}

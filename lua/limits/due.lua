-- The one index of what is due: the sorted set `due`, whose members are "KIND:ID".
--
-- Who can act on an item depends on its kind, so the scores are in bands. A score is its band's start plus a time.
--   timers      any call fires them: limit, lane, job and name
--   chores      the resume loop does them: void, pack, new and spent
--   questions   a resume loop that has the rule's functions asks them: ask
local group = require("limits.group")
local sorted = require("redis.sorted")
local store = require("redis.store")

local BAND = 1e14
local TIMERS, CHORES, QUESTIONS = 0, BAND, 2 * BAND
local BANDS = { void = CHORES, pack = CHORES, new = CHORES, spent = CHORES, ask = QUESTIONS }

-- Sets when an item is due; nil removes it.
local function set(kind, id, time)
  local band = BANDS[kind] or TIMERS
  store.score("due", kind .. ":" .. id, time and band + time or false)
  if not time then return end
  if band == TIMERS then group.next_timer = math.min(group.next_timer or time, time) end
  if band == CHORES then group.extra.next_chore = math.min(group.extra.next_chore or time, time) end
end

local function time_of(kind, id)
  local score = sorted.score_of("due", kind .. ":" .. id)
  return score and score % BAND
end

-- Up to `count` items of a band that are due by a time, each {kind, id}; and when the next after them is due.
local function page(band, by, count)
  local items = {}
  for i, found in ipairs(sorted.range("due", band, band + BAND - 1, count + 1)) do
    if i > count or found.score - band > by then return items, found.score - band end
    local kind, id = found.member:match("^(%a*):?(.*)")
    items[i] = { kind = kind, id = id }
  end
  return items, nil
end

local function count(band)
  return redis.call("ZCOUNT", store.base .. "due", string.format("%d", band), string.format("(%d", band + BAND))
end

return {
  TIMERS = TIMERS, CHORES = CHORES, QUESTIONS = QUESTIONS, set = set, time_of = time_of, page = page, count = count,
}

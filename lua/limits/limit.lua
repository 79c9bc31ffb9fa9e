-- Limits. A group, a worker and each key have one, and all are stored as this row of values:
--   size                     how many slots it has now; -1 is unlimited
--   parked, ready, running   how many of its jobs are in each state
--   used, reserved           the slots that its ready and running jobs hold, and what its ready jobs will cost
--   waiting, weights         how many wait in its line, and what the lanes in workers' lines weigh
--   width                    how many of its jobs could usefully run. For a key, that is the smaller of its size
--                            and its jobs. For a worker or the group, it is the sum over its lanes or its keys
--   lane                     for a key, one of its lanes
--   extra                    a map of what most limits lack, which may have:
--
--   aside, lanes             how many of its jobs are set aside, and how many lanes are in `lanes:LIMIT`
--   answer                   what the rule's function last gave. `answered_rate` and `answered_weight` are the like
--   refreshed, generation    who refreshed `answer`, and the group's `generation` then. Earlier answers are refused
--   keep_until               an idle key stays until then, for the sake of a refresh or of its breaker's count
--   controlled               true if it has controls. They come to `fixed` = {limit, ends}, which replaces the rule's
--                            size, `cap` = {limit, source}, `rates`, `weight`, `depth` and `drop`, until `review_at`
--   spent                    see `limits.spending`
--   wake_at                  when a rate will have room for the first in its line
--   hold, failures, trips    see `limits.hold`
--   kept                     {lane, turn, slots, cost}: the lane for which this key keeps its next slots
--   shrink                   while it has ready jobs to take back: true, or the turn to go on from
--   listed, timer            its scores in `line:g` and in `due`
--   asking, shown            true while it is in `due` to be asked about, and in `keys` only for its controls
--   dropped, voids, moved    how many jobs a worker has ever dropped, its void marks, and if it has left the group
--   sample, sample_at        the last measurement of a worker's queue, as {credit, most, at}, and when to take the
--                            next. `too_deep` is true if the queue was too long
--
-- Its id is "g", "w:WORKER", "k:KEY", or "k.NAME:KEY" for a further key. "n:WORKER" stands in for the key of
-- a worker's jobs that have none. A call opens each limit once, and `scheduler.save` writes it back.
-- An open limit that was stored knows how many jobs it had then, in `was_parked`.
local controls = require("limits.controls")
local group = require("limits.group")
local now = require("redis.clock").now
local rates = require("limits.rates")
local store = require("redis.store")
local tables = require("redis.tables")

local NO_RULE = {}

local by_id, opened = tables.map(), tables.list()
-- The limits that may have room for the first in their line, those that may have too many ready jobs, and
-- the keys whose size or weight has changed. Further keys decide no lane's width or level, and are left out.
local freed, overdrawn, revised = {}, {}, {}

local function rule_of(id, kind)
  if kind == "g" then return group.rule end
  if kind ~= "w" then return group.rule.keys and group.rule.keys[kind] or NO_RULE end
  local stored = store.get("semaphores", "r" .. id)
  return stored and cmsgpack.unpack(stored) or NO_RULE
end

-- The size that a limit's rule gives it, and where that comes from.
local function own(limit)
  local rule, extra = limit.rule, limit.extra
  if rule.rate_with and not (extra.answered_rate or extra.rates) then return 0, "unanswered" end
  if not rule.dynamic then return rule.limit or -1, rule.limit and "constant" or "none" end
  if not extra.answer then return rule.until_answered or 0, "unanswered" end
  return extra.answer, extra.refreshed and "refresh" or "function"
end

-- The size in force, and what set it.
local function in_force(limit)
  local extra, size, source = limit.extra, own(limit)
  if extra.fixed then size, source = extra.fixed.limit, "override" end
  if size == 0 then return size, source end
  if extra.hold then return 0, extra.hold.source end
  if extra.cap and (size < 0 or extra.cap.limit < size) then size, source = extra.cap.limit, extra.cap.source end
  if limit.rule.ordered and size ~= 0 then return 1, "ordered" end
  if extra.trips and size ~= 0 then return 1, "breaker" end
  return size, source
end

-- Whether more jobs are ready than may start. A job that is larger than its limit may run alone.
local function is_overdrawn(limit, with_spacing)
  local size = limit.size
  return limit.ready > 0 and (size >= 0 and limit.used > size and (size == 0 or limit.ready + limit.running > 1)
    or limit.rates and rates.is_overdrawn(limit, with_spacing))
end

-- Works out a limit's size and rates. `changed` says that its rule, its controls or its spending has changed.
local function review(limit, changed)
  local extra, before = limit.extra, limit.size
  if extra.hold and extra.hold.ends and extra.hold.ends <= now then extra.hold = nil end
  changed = changed or extra.review_at and extra.review_at <= now
  if changed and extra.controlled then controls.apply(limit, (own(limit))) end
  limit.size = in_force(limit)
  limit.rates = (limit.rule.rates or extra.rates or extra.answered_rate) and rates.in_force(limit) or false
  if changed or limit.size ~= before then
    if is_overdrawn(limit, true) then extra.shrink = true end
    if (limit.lane or extra.lanes) and limit.id:byte(2) == 58 then revised[#revised + 1] = limit end
  end
  if extra.shrink then overdrawn[#overdrawn + 1] = limit end
  if limit.waiting == 0 or limit.size >= 0 and limit.used >= limit.size and not extra.listed then return end
  -- A look at a line opens a lane, and so that lane's other keys. If their lines were looked at in turn with
  -- nothing new there, one call could go through every key. But only some callers can measure a worker's queue.
  local is_only_opened = not (by_id[limit.id] or changed or limit.size ~= before or extra.listed or extra.sample
    or extra.sample_at)
  if not is_only_opened or extra.wake_at and extra.wake_at <= now then freed[#freed + 1] = limit end
end

-- `kind` is the part of the id before its colon, if the caller has that at hand.
local function open(id, kind)
  local limit = by_id[id]
  if limit then return limit end
  local stored = store.get("semaphores", id)
  kind = kind or id:match("^[^:]*")
  local size, parked, ready, running, used, reserved, waiting, weights, width, lane, extra = -1, 0, 0, 0, 0, 0, 0, 0, 0
  if stored then
    size, parked, ready, running, used, reserved, waiting, weights, width, lane, extra = cmsgpack.unpack(stored)
  end
  limit = {
    size = size, parked = parked, ready = ready, running = running, used = used, reserved = reserved,
    waiting = waiting, weights = weights, width = width, lane = lane, extra = extra or {},
    id = id, is_key = kind ~= "g" and kind ~= "w", rule = rule_of(id, kind), rates = false,
    was_parked = stored and parked,
  }
  review(limit)
  by_id[id], opened[#opened + 1] = limit, limit
  return limit
end

local function encode(limit)
  return cmsgpack.pack(limit.size, limit.parked, limit.ready, limit.running, limit.used, limit.reserved,
    limit.waiting, limit.weights, limit.width, limit.lane, limit.extra)
end

-- The one definition of room. Says why a `job` does not fit, "limit" or "rate", or nil if it does. With "rate"
-- come the milliseconds to wait. A job is anything with `slots` and a `cost`, and room is also left for the
-- job `ahead`, if there is one.
local function lack(limit, job, ahead)
  local size = limit.size
  if size >= 0 then
    local taken = limit.used + (ahead and (ahead.slots or 1) or 0)
    if taken + (job.slots or 1) > size and (taken > 0 or size == 0) then return "limit" end
  end
  local wait = limit.rates and rates.wait(limit, job, ahead) or 0
  if wait > 0 then return "rate", wait end
end

local whole = open("g", "g")

return {
  by_id = by_id, opened = opened, freed = freed, overdrawn = overdrawn, revised = revised, whole = whole,
  rule_of = rule_of, own = own, in_force = in_force, is_overdrawn = is_overdrawn, review = review, open = open,
  encode = encode, lack = lack,
}

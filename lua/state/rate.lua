-- Rates: a bucket of `burst` tokens that refills at `count` per `period`. Its state is `refilled`, the
-- time at which it is full again. A start spends its job's cost, and each ready job has its cost put
-- by, so a backed-up queue never holds more starts than the burst.
--
-- Any job may start while a token is left. One that costs more leaves a debt, so a dear job waits no
-- longer than a cheap one. A bucket in debt has `owed_at`, the milliseconds that a token then took.
--
-- A semaphore is the bucket of its first rate, and has those of any others in `buckets`. It keeps
-- `refilled` until all are full. `extra_cost` is what its ready jobs cost beyond one token each.
local exact_now = require("store.clock").exact
local limits = require("state.limit")

-- A resumed job starts a hand-over later than its token came. It is charged up to this many
-- milliseconds earlier, or a rate with a small burst would lose that time on every start.
local HAND_OVER = 20

local LONGEST_DEBT = 10 * 366 * 24 * 3600 * 1000
local FULL = {}

-- The rates in force. An operator's replaces the rule's.
local function all(sem)
  local rule, list = limits.rule(sem), { limits.rate(sem) }
  if sem.rate then return list end
  for _, rate in ipairs(rule.more_rates or FULL) do list[#list + 1] = rate end
  if rule.rate and rule.rate_with then list[#list + 1] = sem.answered_rate end
  return list
end

local function bucket_at(sem, position)
  return position == 1 and sem or sem.buckets and sem.buckets[position - 1] or FULL
end

-- The tokens in one rate's bucket, and the milliseconds until it is full.
local function tokens_at(sem, position, rate)
  local until_full = math.max((bucket_at(sem, position).refilled or 0) - exact_now, 0)
  return rate.burst - math.ceil(until_full * rate.count / rate.period - 1e-3), until_full
end

-- The tokens in the emptiest bucket.
local function tokens(sem)
  local fewest = math.huge
  for position, rate in ipairs(all(sem)) do fewest = math.min(fewest, (tokens_at(sem, position, rate))) end
  return fewest
end

-- Takes `cost` tokens from every bucket; a negative one gives them back.
local function spend(sem, cost, resumed)
  local from = resumed and exact_now - HAND_OVER or exact_now
  for position, rate in ipairs(all(sem)) do
    local bucket, interval = bucket_at(sem, position), rate.period / rate.count
    if bucket == FULL then
      bucket, sem.buckets = {}, sem.buckets or {}
      sem.buckets[position - 1] = bucket
    end
    bucket.refilled = math.min(math.max(bucket.refilled or 0, from) + cost * interval, exact_now + LONGEST_DEBT)
    bucket.owed_at = bucket.refilled > exact_now + (rate.burst + 0.01) * interval and interval or nil
  end
end

-- When one more job can become ready; nil if only a start can make room.
local function next_token(sem)
  local needed, time = sem.ready + (sem.extra_cost or 0) + 1, exact_now
  for position, rate in ipairs(all(sem)) do
    if needed > rate.burst then return nil end
    time = math.max(time, (bucket_at(sem, position).refilled or 0) - (rate.burst - needed) * rate.period / rate.count)
  end
  return math.ceil(time)
end

-- When the buckets' state is no longer worth keeping.
local function forgotten_at(sem)
  local time = sem.refilled
  for _, bucket in ipairs(sem.buckets or FULL) do time = math.max(time, bucket.refilled) end
  return math.ceil(time) + HAND_OVER
end

-- After a change of rate a debt is as many tokens as before, and any other bucket is empty at worst.
local function follow(bucket, rate)
  local interval = rate.period / rate.count
  local empty = exact_now + rate.burst * interval
  if bucket.owed_at and bucket.owed_at ~= interval then
    bucket.refilled = exact_now + math.min((bucket.refilled - exact_now) * interval / bucket.owed_at, LONGEST_DEBT)
  end
  bucket.owed_at = bucket.owed_at and bucket.refilled > empty and interval or nil
  if not bucket.owed_at then bucket.refilled = math.min(bucket.refilled, empty) end
end

-- Brings the buckets in line with the rates, and drops them once all are full.
local function settle(sem)
  local rates = all(sem)
  for position = #(sem.buckets or FULL) + 1, 1, -1 do
    if rates[position] then
      follow(bucket_at(sem, position), rates[position])
    elseif position > 1 then
      sem.buckets[position - 1] = nil
    end
  end
  if not rates[1] or forgotten_at(sem) <= exact_now then sem.refilled, sem.owed_at, sem.buckets = nil, nil, nil end
end

return {
  all = all, tokens_at = tokens_at, tokens = tokens, spend = spend, next_token = next_token,
  forgotten_at = forgotten_at, settle = settle,
}

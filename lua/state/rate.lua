-- Rates: a bucket of `burst` starts that refills at `count` per `period`. The only state is
-- `refilled`, the time at which the bucket is full again. A start spends a token, and each
-- ready job has one put by, so a backed-up queue never holds more starts than the burst.
local exact_now = require("store.clock").exact
local limits = require("state.limit")

-- A resumed job starts a hand-over later than its token came. It is charged up to this many
-- milliseconds earlier, or a rate with a small burst would lose that time on every start.
local HAND_OVER = 20

local function of(sem)
  return sem.rate or limits.rule(sem).rate
end

local function tokens(sem, rate)
  local debt = (sem.refilled or 0) - exact_now
  if debt <= 0 then return rate.burst end
  return rate.burst - math.ceil(debt * rate.count / rate.period - 1e-3)
end

local function spend(sem, rate, resumed)
  local from = resumed and exact_now - HAND_OVER or exact_now
  sem.refilled = math.max(sem.refilled or 0, from) + rate.period / rate.count
end

-- When one more job can become ready; nil if only a start can make room.
local function next_token(sem, rate)
  if sem.ready >= rate.burst then return nil end
  return math.ceil(sem.refilled - (rate.burst - sem.ready - 1) * rate.period / rate.count)
end

-- When the bucket's state is no longer worth keeping.
local function forgotten_at(sem)
  return math.ceil(sem.refilled) + HAND_OVER
end

-- Drops a debt that is paid, and cuts one that a slower rate ran up to an empty bucket.
local function settle(sem)
  local rate = of(sem)
  if not rate or sem.refilled <= exact_now - HAND_OVER then
    sem.refilled = nil
  else
    sem.refilled = math.min(sem.refilled, exact_now + rate.burst * rate.period / rate.count)
  end
end

return {
  of = of, tokens = tokens, spend = spend, next_token = next_token, forgotten_at = forgotten_at, settle = settle,
}

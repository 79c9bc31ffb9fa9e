-- Rates. A rate is {count, period, burst}, with `jobs` if it counts starts whatever they cost.
--
-- A job fits a rate if its period has room for it, beside what was spent and what the ready jobs have reserved.
-- It must also keep its spacing: a rate earns `count` in each period evenly, and saves up at most `burst`.
--
-- A limit's `spent` does not belong to any rate, so no change of rate can refill anything. It has:
--   slices, full   as in `limits.spending`, and their length at which they are next compacted
--   last, lasts    when the last job started, and for how long a start is remembered
--   paced          by rate, when it will have saved up a whole burst. This follows from the slices
local exact_now = require("redis.clock").exact
local spending = require("limits.spending")

-- A resumed job starts a little later than its rate allowed. Its spacing is measured from up to this many
-- milliseconds earlier, or a rate with a small burst would lose that time on every start.
local HAND_OVER = 20
-- A job that costs more than a rate's count delays the others for at most this many periods.
local LONGEST_DEBT = 10
-- A fast rate hands out its starts in batches, this many milliseconds apart.
local BATCH_EVERY = 10

local UNSPENT = { slices = spending.NOTHING, paced = {} }

-- The rule's rates, with the one that its function gave.
local function declared(limit)
  local rule = limit.rule
  if not (rule.rate_with and limit.extra.answered_rate) then return rule.rates or {} end
  local all = { unpack(rule.rates or {}) }
  all[#all + 1] = limit.extra.answered_rate
  return all
end

-- An operator's rate replaces the declared ones of its own kind. Returns nil if no rate is in force.
local function in_force(limit)
  local all, set = declared(limit), limit.extra.rates
  if not set then return all[1] and all end
  local kept = { unpack(set) }
  for _, rate in ipairs(all) do
    if not set[2] and rate.jobs ~= set[1].jobs then kept[#kept + 1] = rate end
  end
  return kept
end

local function name_of(rate)
  return struct.pack("<ddb", rate.count, rate.period, rate.jobs and 1 or 0)
end

-- When a rate has its burst again after `starts` at a time. Only a job above the count leaves a debt beyond a period.
local function pace(rate, paced, time, starts, cost)
  local amount = rate.jobs and starts or cost
  local periods = math.min(math.max(amount / starts / rate.count, 1), LONGEST_DEBT)
  return math.max(paced,
    math.min(math.max(paced, time) + amount * rate.period / rate.count, time + periods * rate.period))
end

local function paced_until(spent, rate)
  local paced = spent.paced[name_of(rate)]
  if paced then return paced end
  paced = 0
  spending.each(spent.slices, function(time, starts, cost) paced = pace(rate, paced, time, starts, cost) end)
  return paced
end

local function field_of(rate)
  return rate.jobs and spending.STARTS or spending.COST
end

local function amount_of(rate, job)
  return job and (rate.jobs and 1 or job.cost or 1) or 0
end

local function reserved(limit, rate)
  return rate.jobs and limit.ready or limit.reserved
end

-- The milliseconds until a job fits one rate, if the job `ahead` is to start before it. That is infinite if
-- only the start of a ready job can tell.
local function wait_for(limit, rate, job, ahead)
  local spent, taken = limit.extra.spent or UNSPENT, reserved(limit, rate) + amount_of(rate, ahead)
  local may_be_spent, interval = rate.count - taken - amount_of(rate, job), rate.period / rate.count
  if taken >= rate.burst or may_be_spent < 0 and taken > 0 then return math.huge end
  local fits = spending.since_at_most(spent.slices, field_of(rate), math.max(may_be_spent, 0)) + rate.period
  local spaced = paced_until(spent, rate) - (rate.burst - taken - 1) * interval
  if spaced > exact_now + 1e-3 then spaced = spaced + math.min(BATCH_EVERY, (rate.burst - 1) * interval / 2) end
  local wait = math.max(fits, spaced) - exact_now
  return wait > 1e-3 and wait or 0
end

local function wait(limit, job, ahead)
  local longest = 0
  for _, rate in ipairs(limit.rates) do longest = math.max(longest, wait_for(limit, rate, job, ahead)) end
  return longest
end

-- What a rate has left in its period, and of its burst. Either may be below 0.
local function left(limit, rate)
  local spent = limit.extra.spent or UNSPENT
  local unearned = math.max(paced_until(spent, rate) - exact_now, 0) * rate.count / rate.period
  return rate.count - spending.within(spent.slices, field_of(rate), rate.period),
    rate.burst - math.ceil(unearned - 1e-3)
end

-- Whether the ready jobs no longer fit. Their spacing counts only when the rates have just changed.
local function is_overdrawn(limit, with_spacing)
  for _, rate in ipairs(limit.rates) do
    local in_period, of_burst = left(limit, rate)
    local goes_alone = limit.ready == 1 and in_period == rate.count
    if reserved(limit, rate) > in_period and not goes_alone or with_spacing and limit.ready > of_burst then
      return true
    end
  end
  return false
end

-- Remembers what is spent for the longest period of any rate, in force or not. Returns the shortest.
local function remember(limit, spent)
  local shortest = math.huge
  for _, rates in ipairs({ limit.rates, limit.extra.rates and declared(limit) }) do
    for _, rate in ipairs(rates) do
      shortest, spent.lasts = math.min(shortest, rate.period), math.max(spent.lasts, rate.period)
    end
  end
  return shortest
end

local function spend(limit, cost, was_ready)
  local spent, paced = limit.extra.spent or { slices = spending.NOTHING, paced = {}, full = 0, lasts = 0 }, {}
  local shortest = remember(limit, spent)
  for _, rate in ipairs(limit.rates) do
    local time = pace(rate, paced_until(spent, rate), exact_now - (was_ready and HAND_OVER or 0), 1, cost)
    paced[name_of(rate)], spent.lasts = time, math.max(spent.lasts, math.ceil(time - exact_now))
  end
  spent.slices, spent.paced, spent.last = spending.add(spent.slices, cost, shortest), paced, math.ceil(exact_now)
  if #spent.slices > spent.full then
    spent.slices = spending.compact(spent.slices, shortest, spent.lasts)
    spent.full = math.ceil(#spent.slices * 1.25) + 200
  end
  limit.extra.spent = spent
end

-- A job that `started` then has turned out to cost `more`, or less if that is negative.
local function correct(limit, started, more)
  local spent = limit.extra.spent
  if not spent or started < exact_now - spent.lasts then return end
  spent.slices, spent.paced = spending.correct(spent.slices, started, more), {}
  for _, rate in ipairs(limit.rates or {}) do
    spent.lasts = math.max(spent.lasts, math.ceil(paced_until(spent, rate) - spent.last))
  end
end

-- When nothing that was spent matters any more.
local function forgotten_at(limit)
  local spent = limit.extra.spent
  if limit.rates then remember(limit, spent) end
  return spent.last + spent.lasts
end

return {
  in_force = in_force, wait_for = wait_for, wait = wait, left = left, is_overdrawn = is_overdrawn, spend = spend,
  correct = correct, forgotten_at = forgotten_at,
}

-- Which resumed jobs go to the front of the runner's queue.
--
-- A ready job holds its slots while it waits in the queue. Behind a second of other work, a limit of 2 would start
-- two jobs a second, however short they are. So a job that takes over the slot of one that has just ended, or that
-- has waited for a rate, may go first. New slots go to the back.
--
-- To leave room for other work, going first costs the group's `front_credit` the time that its jobs have lately
-- run, `job_time`. Each job that comes through the queue from the back earns up to CHAIN, and less while more of
-- the group's jobs are ready than running. One pass through the queue therefore earns about CHAIN for each running
-- job, and delays other jobs by about that long.
local extra = require("limits.group").extra
local now = require("redis.clock").now
local request = require("redis.request")
local whole = require("limits.limit").whole

local CHAIN = 1000

-- How many slots that were in demand have come free in this call.
local handed_on = 0

-- A job is about to give up its slots.
local function ends(lane, job)
  local took = math.min(now - math.floor(job.at / 1000), 4 * CHAIN)
  extra.job_time = extra.job_time and extra.job_time + (took - extra.job_time) / 8 or took
  for _, limit in ipairs(lane.limits) do
    if limit.size >= 0 and limit.used + handed_on >= limit.size then
      handed_on = handed_on + 1
      return
    end
  end
end

-- A job that came through the queue from the back has started.
local function earn()
  local earned = CHAIN * math.min(1, whole.running / (whole.ready + 1))
  extra.front_credit = math.min((extra.front_credit or 0) + earned, CHAIN * whole.running)
end

-- Decides for a job that is being resumed, and pays for it. Returns true or nil.
local function take(lane)
  local may = handed_on > 0
  for _, limit in ipairs(lane.limits) do may = may or limit.rates end
  if not may then return nil end
  -- Draining is the way out of a full Redis, and the queue then fills with jobs that cannot park.
  if not request.out_of_memory then
    local cost = math.max(extra.job_time or math.huge, 1)
    -- Void copies in the queue are to be fetched and discarded first.
    if extra.strays or cost > CHAIN or cost > (extra.front_credit or 0) then return nil end
    extra.front_credit = extra.front_credit - cost
  end
  handed_on = math.max(handed_on - 1, 0)
  return true
end

return { ends = ends, earn = earn, take = take }

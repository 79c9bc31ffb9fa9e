-- Which resumed jobs go to the front of the runner's queue.
--
-- A ready job holds its slots while it waits in the queue. Behind a second of other work, a limit
-- of 2 would start two jobs a second, however short they are. So a job that takes over the slot of
-- one that has just ended, or that has waited for a rate, may go first. New slots go to the back.
--
-- To leave room for other work, going first costs the group's `front_credit` the time that its jobs
-- have lately run, `job_time`. Each job that comes through the queue from the back earns up to
-- CHAIN, and less while more of the group's jobs are ready than running. One pass through the
-- queue therefore earns about CHAIN for each running job, and delays other jobs by about that long.
local group = require("state.group")
local has_rate = require("state.limit").rate
local now = require("store.clock").now
local request = require("store.request")

local CHAIN = 1000

-- How many slots that were in demand have come free in this call.
local handed_on = 0

local function was_full(sem, freed)
  return sem.limit >= 0 and sem.ready + sem.running + freed >= sem.limit
end

-- These jobs of one holder have ended.
local function ended(jobs)
  for _, job in ipairs(jobs) do
    local took = math.min(now - job.since, 4 * CHAIN)
    group.job_time = group.job_time and group.job_time + (took - group.job_time) / 8 or took
    local freed = handed_on + #jobs
    if was_full(job.lane.key, freed) or was_full(job.lane.worker, freed) or was_full(group, freed) then
      handed_on = handed_on + 1
    end
  end
end

-- A job that came through the queue from the back has started.
local function earn()
  local earned = CHAIN * math.min(1, group.running / (group.ready + 1))
  group.front_credit = math.min((group.front_credit or 0) + earned, CHAIN * group.running)
end

-- Decides for a job that is being resumed, and pays for it.
local function take(lane)
  if handed_on == 0 and not (has_rate(lane.key) or has_rate(lane.worker) or has_rate(group)) then return false end
  -- Draining is the way out of a full Redis, and the queue then fills with jobs that cannot park.
  if not request.out_of_memory then
    local cost = math.max(group.job_time or math.huge, 1)
    -- Void copies in the queue are to be fetched and discarded first.
    if group.strays or cost > CHAIN or cost > (group.front_credit or 0) then return false end
    group.front_credit = group.front_credit - cost
  end
  handed_on = math.max(handed_on - 1, 0)
  return true
end

return { ended = ended, earn = earn, take = take }

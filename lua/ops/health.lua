-- One process's `reading` of a `worker`'s health signal: 0 healthy, 1 strained or 2 failing. However
-- many report, the limit moves once per `period`, by the worst reading since it last did, and not
-- below the `floor`.
local flags = require("state.flag")
local now = require("store.clock").now
local semaphores = require("state.semaphore")

local KEPT_SHARE = { 0.8, 0.5 }
local STEPS_TO_RECOVER = 20
local SILENT_PERIODS = 3

local function decide(worker, health, floor)
  local ceiling = flags.ceiling(worker)
  if health.worst > 0 then
    local limit = math.min(health.limit or ceiling, ceiling)
    return math.max(floor, math.floor(limit * KEPT_SHARE[health.worst]))
  end
  local raised = health.limit and health.limit + math.ceil(ceiling / STEPS_TO_RECOVER)
  return raised and raised < ceiling and raised or nil
end

return function(op)
  local worker = semaphores.open("w:" .. op.worker)
  local health = worker.health or { worst = 0, decide_at = now }
  health.worst, health.expires = math.max(health.worst, op.reading), now + SILENT_PERIODS * op.period
  if health.decide_at <= now then
    health.limit = decide(worker, health, op.floor)
    health.worst, health.decide_at = 0, now + op.period
  end
  worker.health = health
  semaphores.review(worker)
  return "done"
end

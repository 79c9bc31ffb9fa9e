-- `max_queue_depth`: a worker's backlog drains only on `credit` from a recent sample of its job queue.
local group = require("limits.group")
local limits = require("limits.limit")
local now = require("redis.clock").now
local parked = require("backlog.parked")
local reply = require("redis.reply")
local room = require("scheduler.room")

local SAMPLE_EVERY = 500

local function most()
  return limits.whole.extra.depth or group.rule.max_queue_depth
end

-- A sample that was taken under another `max_queue_depth` says nothing.
local function allows(worker)
  local sample = worker.extra.sample
  return sample ~= nil and sample.credit > 0 and sample.most == most() and now < sample.at + 2 * SAMPLE_EVERY
end

-- Asks the caller to measure the queue of a lane's next job, unless that was done just now. Returns when to look again.
local function ask(lane)
  local extra = lane.worker.extra
  if (extra.sample_at or 0) > now then return extra.sample_at end
  if not room.can_push() then return now + SAMPLE_EVERY end
  reply.add("depths", { lane.worker.id:sub(3), (parked.next_job(lane) or {}).queue or "" })
  extra.sample_at = now + SAMPLE_EVERY
  return extra.sample_at
end

-- The operation that gives the `depth` of a `worker`'s queue.
local function measured(op)
  local worker = limits.open("w:" .. op.worker)
  if most() then
    local credit = most() - op.depth
    worker.extra.sample, worker.extra.too_deep = { credit = credit, most = most(), at = now }, credit <= 0 or nil
    if credit > 0 then worker.extra.sample_at = nil end
    limits.review(worker)
  end
  return "done"
end

return { most = most, allows = allows, ask = ask, measured = measured }

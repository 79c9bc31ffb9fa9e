-- Ready jobs that no consumer has claimed: what the pusher and the resume loop have found out about them.
local back = require("handover.back")
local copies = require("handover.copy")
local now = require("redis.clock").now
local records = require("backlog.record")
local reply = require("redis.reply")
local request = require("redis.request")
local room = require("scheduler.room")
local store = require("redis.store")
local voids = require("handover.void")

-- A job keeps this many copies valid; older ones become void.
local COPIES_KEPT = 9
-- A job whose queue cannot locate it is sent again and again, and is given up after this long.
local UNKNOWN_FOR = 24 * 3600 * 1000

local function send_again(job)
  if not room.can_push() or request.congested then return "done" end
  if request.budget <= 0 then return "again" end
  request.budget = request.budget - 1
  copies.charge_for(store.get("entries", job.name) or "")
  if #job.copies >= COPIES_KEPT then copies.void(job, table.remove(job.copies, 1)) end
  job.front, job.waited, job.merged, job.landed = nil, nil, nil, nil
  copies.send(job)
  reply.add("events", { "resent", job.lane, job.id, "" })
  return "done"
end

-- The queue's word on a ready `job`: its `presence` is "present", "gone" or "unknown". `confirmed` is the record's when
-- the queue was asked, so that a word on an older push is ignored. Returns "again" if the call has no budget left.
local function located(op)
  local job, presence, lease = records.open(op.job), op.presence, voids.lease()
  if not job or job.state ~= "ready" or job.confirmed ~= op.confirmed then return "done" end
  local silence, tries = now - job.sent, 2 ^ (#job.copies - 1)
  local is_given_up = presence == "gone" and job.gone and now - job.gone >= lease
    or presence == "unknown" and now - job.at / 1000 > UNKNOWN_FOR
  if not job.confirmed then
    return silence >= math.min(math.min(lease / 2, 5000) * tries, 2 * lease) and send_again(job) or "done"
  end
  -- Whoever cleared the queue did not mean the requests that were merged into this job afterwards.
  if presence == "gone" and job.merged then return send_again(job) end
  if is_given_up and not voids.spare(job) then
    if request.budget <= 0 then return "again" end
    job.gone = job.gone or now
    back.lost(job, "never_claimed")
    return "done"
  end
  -- A queue that cannot say may have lost it. A copy too many costs only a fetch.
  if presence == "unknown" and not is_given_up and silence >= lease * tries then return send_again(job) end
  job.gone = presence == "gone" and (job.gone or now) or nil
  records.touch(job)
  return "done"
end

-- The entry of a `copy` cannot be decoded, or the runner cannot take it, for a `reason` with a `detail`.
local function reject(op)
  local job = copies.job_of(op.copy)
  if job and job.state == "ready" then back.aside(job, op.reason, op.detail) end
  return "done"
end

-- The job of a `copy` ran without a claim, because its rule chose that for an outage.
local function ran(op)
  local job = copies.job_of(op.copy)
  if not job or job.state == "running" then return "done" end
  local is_replaced = job.replaced
  copies.withdraw(job, op.copy)
  if is_replaced then back.to_lane(job) else back.discard(job) end
  return "done"
end

return { located = located, reject = reject, ran = ran }

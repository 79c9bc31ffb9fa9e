-- Copies. Each push of a ready job is a copy named "STAMP:JOB ID", and `jobs` maps that name to the job's record.
-- The record lists its `copies`. The first that a consumer claims runs, and the others become void.
local group = require("limits.group")
local lanes = require("backlog.lane")
local now = require("redis.clock").now
local records = require("backlog.record")
local reply = require("redis.reply")
local request = require("redis.request")
local store = require("redis.store")
local voids = require("handover.void")
local whole = require("limits.limit").whole

-- A larger entry would hold up the call, so the caller is told to fetch it.
local LARGEST_SENT = 256 * 1024
-- One unit of the budget is a job moved, or this many of its bytes.
local BYTES_PER_UNIT = 8192

-- By copy, what this call has told its caller to push.
local pushes = {}

-- The stamp is the time, unless jobs share an id: then later stamps are tried, scattered so that few tries are enough.
local function new_name(id)
  local stamp, span = now, 4 * (whole.ready + (whole.extra.aside or 0) + (group.extra.strays or 0) + 1)
  while true do
    local copy = string.format("%d:", stamp) .. id
    if not store.get("jobs", copy) then return copy end
    stamp, span = now + 1 + math.floor(group.next_turn() % 1000003 * 0.6180339887 % 1 * span), span * 2
  end
end

-- Tells the caller to push a copy. An entry that it has just sent is given as its `position` in ARGV.
local function push(job, copy, position)
  local entry = not position and (store.get("entries", job.name) or "")
  local is_large = entry and #entry > LARGEST_SENT
  pushes[copy] = {
    copy = copy, job = job.name, lane = job.lane, waited = job.waited, ahead = job.front and whole.ready - 1,
    entry = position and { sent = position } or is_large and { to_fetch = #entry } or { enclosed = entry },
  }
  reply.add("pushes", pushes[copy])
end

local function charge_for(entry)
  request.budget = request.budget - #entry / BYTES_PER_UNIT
end

-- Makes another copy of a ready job.
local function send(job, position)
  local copy = new_name(job.id)
  job.copies = job.copies or {}
  job.copies[#job.copies + 1], job.sent, job.confirmed, job.gone = copy, now, nil, nil
  store.put("jobs", copy, job.name)
  records.touch(job)
  push(job, copy, position)
end

-- Voids one of a job's copies, unless it can still be kept from the queue.
local function void(job, copy)
  if pushes[copy] then
    pushes[copy].is_withdrawn = true
    return store.put("jobs", copy, false)
  end
  -- A push that has failed may have left nothing in the queue, so the queue is then asked at once.
  local has_left = job.gone or job.state == "aside"
  local how = has_left and "spent" or job.confirmed and not job.copies[2] and now + voids.lease() or now
  voids.mark(copy, lanes.open(job.lane), job.queue, how)
end

-- Voids all of a job's copies but the one that was `claimed`.
local function withdraw(job, claimed)
  for _, copy in ipairs(job.copies or {}) do
    if copy == claimed then store.put("jobs", copy, false) else void(job, copy) end
  end
  job.copies, job.sent, job.confirmed, job.landed, job.gone, job.front = nil, nil, nil, nil, nil, nil
  job.merged, job.replaced, job.grace, job.graces = nil, nil, nil, nil
end

-- The job that a copy stands for, or nil if the copy is void or unknown. It also follows a running job's identity.
local function job_of(copy)
  local stored = store.get("jobs", copy)
  return stored and records.is_name(stored) and records.open(stored) or nil
end

-- The operation that says that the push of a `copy` has reached the queue.
local function confirm(op)
  local job = job_of(op.copy)
  if job and job.state == "ready" then
    job.confirmed, job.landed, job.gone = now, op.copy ~= job.copies[1] and op.copy or nil, nil
    records.touch(job)
  end
  return "done"
end

return {
  push = push, charge_for = charge_for, send = send, void = void, withdraw = withdraw, job_of = job_of,
  confirm = confirm,
}

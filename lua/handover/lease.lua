-- The resume loop's visit, which reaps dead leases. While slots are held it comes at least four times in a lease,
-- which is what tells a dead holder from an outage.
-- Returns {visited = {lease = the group's, ours = the caller can push to its runner, dead_leases = some remain,
-- chores = some are due}}.
local back = require("handover.back")
local due = require("limits.due")
local group = require("limits.group")
local now = require("redis.clock").now
local records = require("backlog.record")
local reply = require("redis.reply")
local request = require("redis.request")
local room = require("scheduler.room")
local sorted = require("redis.sorted")
local store = require("redis.store")

-- How long the resume loop is trusted to be doing the chores that it has been told of.
local CHORES_TAKE = 1000

local function reap(lease)
  local name, holder = lease:match("^([^\t]*)\t?(.*)")
  local job = records.open(name)
  store.score("running", lease, false)
  if not job or job.state ~= "running" or job.holder ~= holder then return end
  group.extra.lost = (group.extra.lost or 0) + 1
  reply.add("events", { "reaped", job.lane, job.id or "permit", holder })
  back.lost(job, "its_process_died")
end

local function visit()
  local extra, lease = group.extra, group.lease or request.lease
  if extra.grace_until and extra.grace_until <= now then extra.grace_until = nil end
  for _, dead in ipairs(extra.grace_until and {} or sorted.range("running", 0, now, math.ceil(request.budget / 2))) do
    reap(dead.member)
  end
  local first_end = select(2, sorted.first("running")) or math.huge
  extra.next_visit = math.min(now + math.min(math.ceil(lease / 4), 2000), math.max(first_end, extra.grace_until or 0))
  local chores = false
  if extra.next_chore and extra.next_chore <= now and (room.can_push() or not request.runner) then
    extra.next_chore = select(2, due.page(due.CHORES, now, 0))
    chores = extra.next_chore ~= nil and extra.next_chore <= now
    if chores then extra.next_chore = now + math.min(CHORES_TAKE, math.ceil(lease / 4)) end
  end
  return { visited = { lease = lease, ours = room.can_push(), dead_leases = first_end <= now, chores = chores } }
end

return { visit = visit }

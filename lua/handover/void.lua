-- Void marks. A copy that has one is discarded by the consumer that fetches it. The mark is stored in `jobs` under
-- the copy's name: {void = since when, queue, worker}, and
--   brief    if it only waits for a consumer to hear that the gate has taken its job
--   queued   while the copy is thought to be in the queue. Such copies are counted as the group's `strays`, so
--            that pausing and unpausing cannot fill the queue with them
--   seen     once a consumer has discarded the copy
local due = require("limits.due")
local group = require("limits.group")
local limits = require("limits.limit")
local now = require("redis.clock").now
local records = require("backlog.record")
local request = require("redis.request")
local store = require("redis.store")

-- A mark lasts for at least this many leases. For that long, a frozen process may still push the copy, or hold it
-- between the queue and its claim.
local VOID_LEASES = 120
-- If the queue cannot locate a copy, it stops counting after this many leases, and its mark goes after a week.
local UNKNOWN_LEASES, UNKNOWN_FOR = 10, 7 * 24 * 3600 * 1000

local function lease()
  return group.lease or request.lease
end

local function count(counts, field, change)
  local sum = (counts[field] or 0) + change
  counts[field] = sum > 0 and sum or nil
end

local function read(copy)
  local stored = store.get("jobs", copy)
  return stored and not records.is_name(stored) and cmsgpack.unpack(stored) or nil
end

local function write(copy, mark, look_at)
  store.put("jobs", copy, cmsgpack.pack(mark))
  due.set("void", copy, look_at)
end

-- `how` is "brief", "spent" for a copy that has left the queue, or else when to ask the queue about it.
local function mark(copy, lane, queue, how)
  local new = { void = now, queue = queue, brief = how == "brief" or nil, queued = type(how) == "number" or nil }
  if not new.brief then
    new.worker = lane.worker.id
    count(lane.worker.extra, "voids", 1)
  end
  if new.queued then count(group.extra, "strays", 1) end
  write(copy, new, new.queued and how or now + VOID_LEASES * lease())
end

-- The gate has a job again, so the copy under which a consumer had it must not run if it comes back.
local function mark_fetched(copy, lane, queue, how)
  if not store.get("jobs", copy) then mark(copy, lane, queue, how) end
end

local function left_queue(void)
  if void.queued then count(group.extra, "strays", -1) end
  void.queued = nil
end

local function remove(copy, void)
  left_queue(void)
  if void.worker then count(limits.open(void.worker).extra, "voids", -1) end
  store.put("jobs", copy, false)
  due.set("void", copy, nil)
end

-- A consumer has fetched this copy. Returns whether it is void.
local function is_fetched(copy)
  local void = read(copy)
  if void and void.queued then
    left_queue(void)
    write(copy, void, now + VOID_LEASES * lease())
  end
  return void ~= nil
end

-- After an outage a consumer may still hold a copy that it has not been able to claim. A loop that comes seldom
-- always arrives after a silence, so a job or a mark is spared for three of them at most. Returns whether it is.
local function spare(record)
  local grace = group.extra.grace_until
  if not grace or grace <= now then return false end
  if record.grace ~= grace then record.grace, record.graces = grace, (record.graces or 0) + 1 end
  return record.graces <= 3
end

-- The operation by which a consumer says that it knows that a `copy` is not to run, and will not put it back.
local function seen(op)
  local void = read(op.copy)
  if void and void.brief then
    remove(op.copy, void)
  elseif void then
    void.seen = true
    write(op.copy, void, now + request.lease)
  end
  return "done"
end

-- The operation that gives the queue's word on a void `copy`: its `presence` is "present", "gone" or "unknown".
local function located(op)
  local void = read(op.copy)
  if not void then
    due.set("void", op.copy, nil)
    return "done"
  end
  local age, presence = now - void.void, op.presence
  if presence == "gone" or presence == "unknown" and age > UNKNOWN_LEASES * lease() then left_queue(void) end
  local is_old = void.seen or age >= VOID_LEASES * lease()
  local is_over = is_old and (presence == "gone" or presence == "unknown" and age > UNKNOWN_FOR)
  if is_over and not spare(void) then
    remove(op.copy, void)
  else
    local soon = (void.queued or is_over) and now + lease()
    write(op.copy, void, soon or is_old and now + 4 * lease() or void.void + VOID_LEASES * lease())
  end
  return "done"
end

return {
  lease = lease, read = read, mark = mark, mark_fetched = mark_fetched, is_fetched = is_fetched, spare = spare,
  seen = seen, located = located,
}

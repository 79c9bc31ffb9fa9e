-- The jobs that had left their lanes: running, ready and set aside. Also the void marks.
local due = require("limits.due")
local entries = require("backlog.entry")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("convert.limits")
local names = require("backlog.name")
local now = require("redis.clock").now
local old = require("convert.old")
local old_names = require("convert.names")
local records = require("backlog.record")
local request = require("redis.request")
local states = require("backlog.state")
local store = require("redis.store")

-- The old formats had no places. A job that comes back goes before all that are parked, and one that was running
-- before those that were ready, so their places are their turns less one or two times this.
local EARLIER = 4e14
local AS_IN_TICKET = { "sent", "confirmed", "landed", "gone", "front", "waited", "grace", "graces", "reason", "detail" }

local function id_of(copy)
  return copy:match(":(.*)") or copy
end

-- Gives a job the state that it entered at this turn.
local function enter(job, state, turn)
  job.place = turn - (state == "running" and 2 or 1) * EARLIER
  states.move(job, state)
  job.at = turn
  if state == "running" then return end
  store.score(state, job.name, turn)
  store.score(state .. ":" .. job.lane, job.name, turn)
end

local function without_entry(lane, job, name)
  job.name, job.lane, job.bare = name or string.format("#%d", group.next_turn()), lane.id, true
  return job
end

-- Only a job whose rule recovers had its entry kept. Any other ends with its lease.
local function running_job(holder, lane, copy, since)
  if holder:match("/permit%.%d+$") then
    local permits = lanes.open((lane.id:gsub("^[^\t]*", "%0\2", 1)))
    return without_entry(permits, { arrived = since }, "#permit/" .. holder)
  end
  local entry, identity = old.take("entries", holder), (request.identities or {})[holder]
  local job = entry and entries.job(entry)
  old.spend(0, entry)
  if not job then return without_entry(lane, { id = id_of(copy), arrived = since }) end
  if not identity then old.want("entries", { holder, lane.worker.id:sub(3), entry }) end
  records.create(job, lane, entry)
  job.fetched, job.identity = copy, identity ~= "" and identity or nil
  if job.identity then store.put("jobs", identity, job.name) end
  return job
end

-- A holder was {since, turn, lane, copy, lane, copy, ...}, with one lease. No process renews it any more.
local function convert_holder(holder)
  local record, ends = old.decode(old.take("running", holder)) or {}, old.score("leases", holder) or now
  for at = 3, #record, 2 do
    if record[at] then
      local lane = limits.open_lane(record[at])
      local job = running_job(holder, lane, record[at + 1], record[1])
      job.holder, job.unique = holder, old_names.of_running(lane, record[at + 1]) or job.unique
      enter(job, "running", record[2] or record[1] * 1000)
      store.score("running", states.lease_of(job), ends)
      old.spend(1.5)
    end
  end
end

local function convert_void(copy, mark)
  local ask_at = old.score("strays", copy)
  if ask_at then mark.queued, group.extra.strays = true, (group.extra.strays or 0) + 1 end
  store.put("jobs", copy, cmsgpack.pack(mark))
  due.set("void", copy, ask_at or old.score("voids", copy) or now)
end

local function convert_ticket(first_copy, ticket)
  local entry, lane = old.take("entries", first_copy), limits.open_lane(ticket.lane)
  if not entry then
    old.reply.unreadable = old.reply.unreadable + 1
    return
  end
  local job = entries.job(entry) or { id = id_of(first_copy), arrived = now }
  local state = ticket.aside and "aside" or "ready"
  local has_name, newer, newer_entry
  if state == "ready" then has_name, newer, newer_entry = old_names.take(lane, job) end
  if newer then job.id, job.merged, job.replaced, entry = newer.id, true, true, newer_entry end
  job.queue, job.settled, job.arrived = ticket.queue, entries.asks(entry).settled, math.min(job.arrived, now)
  records.create(job, lane, entry)
  for _, field in ipairs(AS_IN_TICKET) do job[field] = ticket[field] end
  job.copies = ticket.sent and { first_copy, unpack(ticket.others or {}) }
  for _, copy in ipairs(job.copies or {}) do store.put("jobs", copy, job.name) end
  enter(job, state, old.score(state, first_copy) or ticket.turn or now * 1000)
  if has_name then names.give(lane, job) end
  old.spend(1, entry)
end

-- Each of these does one page of its stage, and returns whether there was any.
local function running()
  if not old.exists("running") then return false end
  old.scan("running", old.STEP / 2, convert_holder)
  return true
end

local function tickets()
  if not old.exists("tickets") then return false end
  old.scan("tickets", old.STEP / 2, function(copy)
    local record = old.decode(old.take("tickets", copy)) or {}
    -- Any other record is a later copy, which its ticket lists.
    if record.void then convert_void(copy, record) elseif record.lane then convert_ticket(copy, record) end
    old.spend(0.5)
  end)
  return true
end

return { running = running, tickets = tickets }

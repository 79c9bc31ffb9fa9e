-- Makes the records of jobs agree with their entries, their copies and their indexes. The counts are left for
-- `repair.counts` to set once these are right.
local due = require("limits.due")
local entries = require("backlog.entry")
local findings = require("repair.findings")
local group = require("limits.group")
local names = require("backlog.name")
local lanes = require("backlog.lane")
local now = require("redis.clock").now
local records = require("backlog.record")
local states = require("backlog.state")
local store = require("redis.store")
local voids = require("handover.void")

local note, expect = findings.note, findings.expect
-- HSCAN brings each entry along, and one may be megabytes.
local ENTRIES_PAGE = 8

-- The sorted sets that have a job, and its name there.
local function indexes_of(job)
  if job.state == "running" then return { "running" }, states.lease_of(job) end
  if job.state == "parked" then return { "sorted-" .. (job.priority or "lane") .. ":" .. job.lane }, job.name end
  return { job.state, job.state .. ":" .. job.lane }, job.name
end

-- The gate can no longer send or park the job. A copy that has reached the queue is admitted as a newcomer.
local function end_without_entry(job)
  local goes_on = job.state == "running" or job.state == "ready" and job.confirmed
  note("a job without its entry", not goes_on and "a job that was waiting or set aside, and whose entry is gone" or nil)
  job.bare = true
  if job.state == "running" then return records.touch(job) end
  local indexes, member = indexes_of(job)
  for _, index in ipairs(indexes) do store.score(index, member, false) end
  for _, copy in ipairs(job.copies or {}) do store.put("jobs", copy, false) end
  records.delete(job)
end

local function check_job(job)
  if not job.bare and redis.call("HEXISTS", store.base .. "entries", job.name) == 0 then
    return end_without_entry(job)
  end
  local indexes, member = indexes_of(job)
  for _, index in ipairs(indexes) do
    expect(index, member,
      job.state == "running" and now + voids.lease() or job.state == "parked" and job.place or job.at, true)
  end
  for _, copy in ipairs(job.copies or {}) do
    if store.get("jobs", copy) ~= job.name then note("a copy that does not lead to its job") end
    store.put("jobs", copy, job.name)
  end
  if job.lapses and not due.time_of("job", job.name) then
    note("a permit that would never lapse")
    due.set("job", job.name, job.lapses)
  end
end

-- A page of `jobs`.
local function check_records()
  local page = findings.scan("HSCAN")
  for i = 1, #page, 2 do
    local field, points_to_a_job = page[i], records.is_name(page[i + 1])
    if records.is_name(field) then
      check_job(records.open(field))
    elseif points_to_a_job and not records.open(page[i + 1]) then
      note("a copy whose job is gone")
      store.put("jobs", field, false)
    elseif not points_to_a_job and not due.time_of("void", field) then
      note("a void mark that nothing would delete")
      due.set("void", field, now)
    end
  end
end

-- Checks some members of a sorted set of jobs.
local function check_members(index, page)
  for i = 1, #page, 2 do
    local job, belongs = records.open(page[i]:match("^[^\t]*")), false
    local indexes, member = {}, nil
    if job then indexes, member = indexes_of(job) end
    for _, its_index in ipairs(indexes) do belongs = belongs or its_index == index and member == page[i] end
    if not belongs then
      local loss = index == "running" and "the slots of running jobs. They are told so, and no longer count" or nil
      note("a name in `" .. index:match("^[^:]*") .. "` without its record", loss)
      store.score(index, page[i], false)
    end
  end
end

-- A page of one sorted set of jobs.
local function check_index(request)
  check_members(request.name, findings.scan("ZSCAN"))
end

-- The sorted sets among these `names` that are short. The reply's `long` has the others, to be scanned.
local function check_indexes(request)
  findings.reply.long = {}
  for _, name in ipairs(request.names) do
    local page = redis.call("ZRANGE", store.base .. name, 0, 8, "WITHSCORES")
    if #page > 16 then table.insert(findings.reply.long, name) else check_members(name, page) end
  end
end

-- A page of `entries`. An entry names no lane. Any of the group's will do, as its consumer puts it in the right one.
local function check_entries(request)
  local page = findings.scan("HSCAN", ENTRIES_PAGE)
  for i = 1, #page, 2 do
    if not records.open(page[i]) then
      note("an entry without its record",
        "whether a job has run, or is still in the queue. It is set aside as `record lost`")
      local job = entries.job(page[i + 1]) or { arrived = now }
      job.name, job.lane, job.state, job.at, job.reason =
        page[i], request.worker, "aside", group.next_turn(), "record_lost"
      records.touch(job)
      for _, index in ipairs((indexes_of(job))) do store.score(index, job.name, job.at) end
    end
  end
end

-- A page of `names`.
local function check_names()
  local page = findings.scan("HSCAN")
  for i = 1, #page, 2 do
    local job = records.open(page[i + 1])
    local is_owned = job and job.unique and names.field_of(lanes.open(job.lane), job) == page[i]
    if not (is_owned or page[i + 1]:sub(1, 1) == "@" and due.time_of("name", page[i])) then
      note("a unique name without its job")
      store.put("names", page[i], false)
    end
  end
end

return {
  records = check_records, index = check_index, indexes = check_indexes, entries = check_entries, names = check_names,
}

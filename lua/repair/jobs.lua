-- Makes the records of the jobs that are ready, running or set aside agree with their indexes and
-- entries. The counts are left as they are, for `repair.counts` to set once these are right.
local findings = require("repair.findings")
local group = require("state.group")
local holders = require("state.holder")
local lanes = require("state.lane")
local now = require("store.clock").now
local request = require("store.request")
local sorted = require("store.sorted")
local store = require("store.buffer")
local tickets = require("flow.ticket")
local voids = require("flow.void")

local note = findings.note

-- HSCAN brings each entry along, and one may be megabytes.
local ENTRIES_PAGE = 8

local function index_of(record)
  return record.void and "voids" or record.aside and "aside" or record.lane and "ready"
end

-- The gate can no longer send or park the job. A copy that reached the queue is admitted as a newcomer.
local function end_without_entry(name, ticket)
  local in_queue = ticket.confirmed and not ticket.aside
  note("a ticket or a job set aside without its entry",
    not in_queue and "a job that was set aside or not yet pushed, and whose entry is gone" or nil)
  if not ticket.aside then lanes.count(lanes.open(ticket.lane), "ready", 1) end
  tickets.close(name, ticket, ticket.landed or name)
end

-- A page of `tickets`.
local function records()
  local page = findings.scan("HSCAN", findings.PAGE)
  for i = 1, #page, 2 do
    local name = page[i]
    local record = tickets.read(name) or {}
    local index = index_of(record)
    if record.lane and redis.call("HEXISTS", store.base .. "entries", name) == 0 then
      end_without_entry(name, record)
    elseif index and not sorted.has(index, name) then
      note("a record missing from `" .. index .. "`")
      if record.void then
        voids.check_at(index, name, voids.first_check())
      else
        store.score(index, name, not record.aside and record.turn or require("state.turn")())
      end
    end
  end
end

-- A page of `ready`, `aside`, `voids` or `strays`.
local function index()
  local page, wanted = findings.scan("ZSCAN", findings.PAGE), request.name == "strays" and "voids" or request.name
  for i = 1, #page, 2 do
    local record = tickets.read(page[i])
    -- A stray may outlast its mark, if an older release dropped that.
    local is_excused = not record and request.name == "strays" and request.look_only
    if not (record and index_of(record) == wanted or is_excused) then
      note("a name in `" .. request.name .. "` without its record",
        request.name == "voids" and "a void mark. If its copy is still in the queue, that job runs twice" or nil)
      store.score(request.name, page[i], false)
    end
  end
end

-- An entry names no lane. Any of the group's will do, as the job's consumer puts it in the right one.
local function set_aside(name, entry)
  local aside, lane = require("flow.aside"), lanes.open(next(group.workers or {}) or request.worker)
  note("an entry without its ticket or holder",
    "whether a job has run. It is set aside as `record lost`, and runs by itself if it is still in the queue")
  if name:match("^%d+:") then
    lanes.count(lane, "ready", 1)
    local queue = (require("state.entry").header(entry) or {}).queue
    aside.add_ticket(name, { lane = lane.id, queue = queue, sent = now }, "record_lost")
  else
    store.put("entries", name, false)
    aside.add_entry(lane, entry, "record_lost")
  end
end

-- A page of `entries`.
local function entries()
  local page = findings.scan("HSCAN", ENTRIES_PAGE)
  for i = 1, #page, 2 do
    if not (store.get("tickets", page[i]) or store.get("running", page[i])) then set_aside(page[i], page[i + 1]) end
  end
end

-- A page of `running`.
local function running()
  local page = findings.scan("HSCAN", findings.PAGE)
  for i = 1, #page, 2 do
    local name, copy = page[i], cmsgpack.unpack(page[i + 1])[holders.FIRST_PLACE + 1]
    if not sorted.has("leases", name) then
      note("a holder without a lease", "a lease. If its jobs were told so, they are counted for one more lease only")
      store.score("leases", name, now + voids.lease())
    end
    if redis.call("HEXISTS", store.base .. "entries", name) == 1 and not store.get("keepers", copy) then
      note("a holder missing from `keepers`")
      store.put("keepers", copy, name)
    end
  end
end

-- A page of `leases`.
local function leases()
  local page = findings.scan("ZSCAN", findings.PAGE)
  for i = 1, #page, 2 do
    if not store.get("running", page[i]) then
      note("a lease without its holder", "the slots of running jobs. They are told so, and no longer count")
      store.score("leases", page[i], false)
    end
  end
end

-- A page of `keepers`.
local function keepers()
  local page = findings.scan("HSCAN", findings.PAGE)
  for i = 1, #page, 2 do
    if not store.get("running", page[i + 1]) then
      note("a name in `keepers` without its holder")
      store.put("keepers", page[i], false)
    end
  end
end

return { records = records, index = index, entries = entries, running = running, leases = leases, keepers = keepers }

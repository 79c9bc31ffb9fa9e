-- Questions about jobs. Each costs a page, at most.
local chunks = require("backlog.chunk")
local due = require("limits.due")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local parked = require("backlog.parked")
local records = require("backlog.record")
local sorted = require("redis.sorted")
local store = require("redis.store")

local call, base = redis.call, store.base
-- A page ends with the entry that brings it to this many bytes. So does a chunk, or at this many jobs.
local PAGE_BYTES, CHUNK_JOBS = 256 * 1024, 1000

-- The lanes that have a backlog, a page at a time from a `cursor`: {cursor, {{lane, parked}, ...}}. With `limits`,
-- those of that key.
local function backlogs(request)
  local cursor, found, list = "0", {}, {}
  if request.limits[1] then
    local key = limits.open(request.limits[1])
    found = lanes.of(key, key.extra.lanes)
  else
    local page
    cursor, page = unpack(call("ZSCAN", base .. "waits", request.cursor, "COUNT", request.count))
    for i = 1, #page, 2 do found[#found + 1] = lanes.open(page[i]) end
  end
  for _, lane in ipairs(found) do
    if lane.parked > 0 then list[#list + 1] = { lane.id, lane.parked } end
  end
  return { cursor, list }
end

-- The records with these names, and perhaps their entries. A lease's name starts with its job's.
local function read_records(names, with_entries)
  local list, bytes = {}, 0
  for _, name in ipairs(names) do
    if bytes >= PAGE_BYTES then break end
    local job = records.open(name:match("^[^\t]*")) or { name = name }
    job.entry = with_entries and store.get("entries", job.name) or nil
    list[#list + 1], bytes = job, bytes + #(job.entry or "")
  end
  return list
end

-- The records of some {member, score} of an index, each with its `score`.
local function scored(found, with_entries)
  local names = {}
  for i, job in ipairs(found) do names[i] = job.member end
  local list = read_records(names, with_entries)
  for i, job in ipairs(list) do job.score = found[i].score end
  return list
end

-- A page of the records in an `index`, such as "ready", whose turns are above `from` and up to `to`.
local function in_index(request)
  local found = sorted.range(request.index, request.from + 1, request.to or math.huge, request.count)
  return scored(found, request.with_entries)
end

-- A page of the running jobs, from a `cursor`: {cursor, records}.
local function running(request)
  local cursor, page = unpack(call("ZSCAN", base .. "running", request.cursor, "COUNT", request.count))
  local names = {}
  for i = 1, #page, 2 do names[#names + 1] = page[i] end
  return { cursor, read_records(names) }
end

-- Up to `most` entries of a list, from a position on. They are read in growing runs, so that few large ones are read
-- in vain. The second result is whether the page is full.
local function read_entries(list, from, most)
  local found, bytes, run = {}, 0, 1
  while #found < most do
    local read = call("LRANGE", list.key, from + #found, from + math.min(#found + run, most) - 1)
    if not read[1] then return found, false end
    for _, entry in ipairs(read) do
      found[#found + 1], bytes = entry, bytes + #entry
      if bytes >= PAGE_BYTES then return found, true end
    end
    run = list.large and 1 or math.min(run * 8, math.ceil((PAGE_BYTES - bytes) * #found / (bytes + 1)))
  end
  return found, true
end

local function sorted_key(lane, kind)
  return base .. "sorted-" .. kind .. ":" .. lane.id
end

-- A lane's parked jobs in the order in which they will start, as stretches: {kind, part, jobs, skip}. The part is
-- "sorted", "head", "packed" or "tail", and `skip` is how many of that part come before the stretch.
local function stretches(request)
  local lane, list = lanes.open(request.lane), {}
  local function add(kind, part, jobs, skip)
    if jobs <= 0 then return end
    list[#list + 1] = { kind = kind, part = part, jobs = jobs, skip = skip, large = lane.extra.large }
  end
  for _, kind in ipairs(parked.kinds_of(lane)) do
    local tier = parked.tier_of(lane, kind)
    local listed, all = parked.first_listed(lane, kind, tier), tier.sorted or 0
    local last_ahead = listed and string.format("%d", math.max(lane.place, listed.arrived * 1000 + 999))
    local ahead = listed and all > 0 and call("ZCOUNT", sorted_key(lane, kind), 0, last_ahead) or all
    add(kind, "sorted", ahead, 0)
    add(kind, "head", tier.head or 0, 0)
    add(kind, "packed", tier.packed or 0, 0)
    add(kind, "tail", tier.listed - (tier.head or 0) - (tier.packed or 0), 0)
    add(kind, "sorted", all - ahead, ahead)
  end
  return list
end

-- A page of a `lane`'s parked jobs `from` a position on: {records}, {entries}, or {packed = {kind, skip, jobs, first}}
-- if they are in the chunks of a tier, after `skip` of their jobs.
local function page(request)
  local lane, from = lanes.open(request.lane), request.from
  for _, stretch in ipairs(stretches(request)) do
    local kind, at, count = stretch.kind, stretch.skip + from, math.min(request.count, stretch.jobs - from)
    if count > 0 and stretch.part == "sorted" then
      return { records = read_records(call("ZRANGE", sorted_key(lane, kind), at, at + count - 1), true) }
    elseif count > 0 and stretch.part == "packed" then
      local first = chunks.first(lane, kind) or {}
      return { packed = { kind = kind, skip = at, jobs = stretch.jobs, first = first.record } }
    elseif count > 0 then
      local list = parked.list_of(lane, stretch.part == "head" and "head-" .. kind or kind)
      return { entries = (read_entries(list, at, count)) }
    end
    from = from - stretch.jobs
  end
  return { entries = {} }
end

-- {the first entries in the tail of a `lane`'s tier of this `kind`, whether they fill a chunk}.
local function tail(request)
  local lane = lanes.open(request.lane)
  parked.tier_of(lane, request.kind)
  return { read_entries(parked.list_of(lane, request.kind), 0, CHUNK_JOBS) }
end

-- Whether the group answers for the chunk of a `lane` with this `record`.
local function knows(request)
  local id = chunks.parse(request.record).id
  local known = due.time_of("new", id) or due.time_of("spent", id)
  for _, kind in ipairs(parked.KINDS) do
    known = known or sorted.score_of(chunks.index_of({ id = request.lane }, kind), request.record)
  end
  return known ~= nil
end

return {
  backlogs = backlogs, in_index = in_index, running = running, stretches = stretches, page = page,
  tail = tail, knows = knows, scored = scored,
}

-- Read-only questions about a group. `request.question` names one; each costs a page, at most.
local questions = {}

-- A page of entries ends once it holds this many bytes.
local PAGE_BYTES = 256 * 1024

local function describe(sem)
  local limit, source = limits.in_force(sem)
  local flags, waits = {}, {}
  for name, flag in pairs(sem.flags or NO_RULE) do
    flags[#flags + 1] = {
      source = name, allow = (limits.allowed(flag)), drop = flag.drop,
      ramp_ends = flag.ramp and flag.ramp.from + flag.ramp.over,
    }
  end
  for name in pairs(sem.lanes or NO_RULE) do
    local lane = lanes.get(lanes.id(name, sem))
    local blocker, why = lanes.blocker(lane, DRAIN)
    waits[#waits + 1] = {
      worker = name, parked = lane.parked, since = lane.since,
      blocker = blocker and blocker.id, why = why, blocker_limit = blocker and blocker.limit,
      blocker_source = blocker and select(2, limits.in_force(blocker)),
    }
  end
  return {
    id = sem.id, parked = sem.parked, ready = sem.ready, running = sem.running, width = sem.width,
    limit = limit, source = source, override = sem.override, override_until = sem.override_until,
    rate = rates.of(sem), rate_set = sem.rate ~= nil, flags = flags, lanes = waits, since = sem.since,
    dropped = sem.dropped,
  }
end

local function describe_all(ids)
  store.prefetch("semaphores", ids)
  local list = {}
  for i, id in ipairs(ids) do list[i] = describe(semaphores.get(id)) end
  return list
end

-- The group, and the semaphores named in the request.
function questions.summary()
  local first_ready = group.ready > 0 and store.lowest("ready")
  return {
    group = describe(group), semaphores = describe_all(request.semaphores),
    aside = group.aside, lost = group.lost, max_queue_depth = lanes.max_queue_depth(),
    keys = call("ZCARD", base .. "keys"), since = group.parked > 0 and store.lowest("waits") or nil,
    ready_since = first_ready and math.floor(first_ready / 1000) or nil,
  }
end

-- Keys by largest backlog.
function questions.keys()
  return describe_all(store.query("ZRANGE", "keys", request.from, request.from + request.count - 1, "REV"))
end

-- Every lane with a backlog, a page at a time: {cursor, {{lane, parked}, ...}}.
function questions.lanes()
  local page, list = store.query("ZSCAN", "keys", request.cursor, "COUNT", request.count), {}
  for i = 1, #page[2], 2 do
    local key = page[2][i + 1] ~= "0" and semaphores.get(page[2][i])
    for name, lane in pairs(key and key.lanes or NO_RULE) do
      if lane.parked > 0 then list[#list + 1] = { lanes.id(name, key), lane.parked } end
    end
  end
  return { page[1], list }
end

-- A lane's entries from a position on; with `unsifted`, from where a filtered purge has got to.
-- They are read in growing runs, so that large entries end the page before many are loaded.
function questions.entries()
  local lane, list, bytes, run = lanes.get(request.lane), {}, 0, 1
  local sifted = lane.sifted or 0
  local from = request.unsifted and sifted or request.from
  while #list < request.count and bytes < PAGE_BYTES do
    local name, at = "lane:", from + #list - sifted
    if at < 0 then name, at = "sifted:", from + #list end
    local read = call("LRANGE", base .. name .. lane.id, at, at + math.min(run, request.count - #list) - 1)
    if #read == 0 then break end
    for _, entry in ipairs(read) do list[#list + 1], bytes = entry, bytes + #entry end
    run = math.min(run * 16, math.ceil(PAGE_BYTES * #list / (bytes + 1)))
  end
  return { sifted, list }
end

-- Running jobs, a page at a time: {cursor, {{place, {holder, lane, copy, since}}, ...}}.
function questions.holders()
  local page, list = call("HSCAN", base .. "running", request.cursor, "COUNT", request.count), {}
  for i = 1, #page[2], 2 do
    local record = decode(page[2][i + 1])
    for at = 3, #record, 2 do
      if record[at] then list[#list + 1] = { (at - 3) / 2, { page[2][i], record[at], record[at + 1], record[1] } } end
    end
  end
  return { page[1], list }
end

-- The records in `ready`, `voids` or `aside` with scores above `from` and up to `to`.
function questions.tickets()
  local found = store.query("ZRANGE", request.index, request.from + 1, request.to or "+inf", "BYSCORE",
    "LIMIT", 0, request.count, "WITHSCORES")
  local names, list, bytes = {}, {}, 0
  for i = 1, #found, 2 do names[#names + 1] = found[i] end
  store.prefetch("tickets", names)
  for i, name in ipairs(names) do
    if bytes >= PAGE_BYTES then break end
    local record = decode(store.get("tickets", name))
    record.name, record.score = name, tonumber(found[i * 2])
    record.entry = request.with_entries and store.get("entries", name) or nil
    list[i], bytes = record, bytes + #(record.entry or "")
  end
  return list
end

-- For semaphores whose function is to be asked again, a job to ask with: {{id, lane, entry}, ...}.
function questions.samples()
  local list, bytes = {}, 0
  for _, id in ipairs(request.semaphores) do
    if bytes >= PAGE_BYTES then break end
    local lane = lanes.first_in_ring(semaphores.get(id))
    local entry = lane and lanes.peek(lane) or ""
    list[#list + 1], bytes = { id, lane and lane.id or "", entry }, bytes + #entry
  end
  return list
end

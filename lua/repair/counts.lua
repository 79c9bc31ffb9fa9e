-- Makes the lanes, the limits, their lines and their indexes agree with the jobs. The steps come in the order of
-- the table at the end, because each adds up what the one before has set.
local chunks = require("backlog.chunk")
local due = require("limits.due")
local findings = require("repair.findings")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local lines = require("scheduler.line")
local now = require("redis.clock").now
local parked = require("backlog.parked")
local records = require("backlog.record")
local rules = require("admin.rules")
local schedule = require("scheduler.schedule")
local store = require("redis.store")
local versions = require("admin.versions")
local voids = require("handover.void")

local note, expect, call, base, whole = findings.note, findings.expect, redis.call, store.base, limits.whole
local CONTROLS = "a pause, a limit, a rate or a flag. `jobgate changes` lists what was set"
local HELD = { "ready", "running", "used", "reserved" }
local MOST_CHORES = 2000

-- `of` is a lane or a limit, and `counts` its record or a part of that.
local function correct(of, counts, field, found, what)
  if (counts[field] or 0) == found then return end
  local is_lost = of.id and not store.get("semaphores", (of.limits and "l:" or "") .. of.id)
  note("a wrong count of " .. what,
    is_lost and not of.limits and "what a limit had spent of its rates, and any hold" or nil,
    of.id and of or counts.id and counts, counts[field] or 0, found)
  counts[field] = (found > 0 or counts ~= of.extra) and found or nil
end

-- Checks an item of `due` against the time that a record has for it.
local function check_timer(kind, of)
  if not of.extra.timer or due.time_of(kind, of.id) then return end
  note("a timer that would never fire", nil, of)
  due.set(kind, of.id, of.extra.timer)
end

-- A line's true length must be known before the line is used.
local function count_line(limit)
  if limit.is_counted then return end
  limit.is_counted = true
  local own = limit.lane and lanes.open(limit.lane).line == limit and 1 or 0
  correct({}, limit, "waiting", own + call("ZCARD", base .. "line:" .. limit.id), "waiting lanes")
  limits.review(limit)
end

-- Each of a stored lane's keys lists it once. A key that lists no lane is not kept.
local function check_listing(lane)
  if lane.is_listed then return end
  lane.is_listed = true
  for position = 1, #lane.limits - 2 do
    local key = lane.limits[position]
    local in_set = call("ZSCORE", base .. "lanes:" .. key.id, lane.id) ~= false
    if in_set and key.lane == lane.id then
      note("a lane that its key lists twice")
      store.score("lanes:" .. key.id, lane.id, false)
    elseif in_set and not key.extra.lanes then
      correct(key, key.extra, "lanes", call("ZCARD", base .. "lanes:" .. key.id), "a key's lanes")
    elseif not in_set and key.lane ~= lane.id then
      note("a lane that its key does not know", nil, lane)
      lanes.list_at(key, lane, true)
    end
  end
end

-- Counts every ready and running job, in the lanes and limits that they have and in those among `names`, which say
-- that they have some. That is as many as the window and the fleet's threads allow, however long the backlog is.
local function count_held(request)
  local sums = {}
  local function sum_of(counts)
    sums[counts] = sums[counts] or { ready = 0, running = 0, used = 0, reserved = 0 }
    return sums[counts]
  end
  for _, field in ipairs(request.names) do
    sum_of(field:match("^l:") and lanes.open(field:sub(3)) or limits.open(field))
  end
  for _, state in ipairs({ "ready", "running" }) do
    for _, member in ipairs(call("ZRANGE", base .. state, 0, -1)) do
      local job = records.open(member:match("^[^\t]*"))
      local lane = job and job.state == state and lanes.open(job.lane)
      if lane and lane.stored then check_listing(lane) end
      for _, counts in ipairs(lane and { lane, unpack(lane.limits) } or {}) do
        local sum = sum_of(counts)
        sum[state], sum.used = sum[state] + 1, sum.used + (job.slots or 1)
        sum.reserved = sum.reserved + (state == "ready" and (job.cost or 1) or 0)
      end
    end
  end
  for counts, sum in pairs(sums) do
    for _, field in ipairs(HELD) do correct(counts, counts, field, sum[field], "ready and running jobs") end
    if not counts.limits then limits.review(counts) end
  end
end

-- A page of `semaphores`. The reply's `holding` has the lanes and limits that say that they hold slots.
local function find_holding()
  local page, holding = findings.scan("HSCAN", 500), {}
  for i = 1, #page, 2 do
    local counts = page[i]:match("^l:") and { select(3, cmsgpack.unpack_limit(page[i + 1], 5)) }
      or (page[i] == "g" or page[i]:match("^[wkn][:.]")) and { select(4, cmsgpack.unpack_limit(page[i + 1], 6)) }
    if counts and (counts[1] ~= 0 or counts[2] ~= 0 or counts[3] ~= 0 or counts[4] ~= 0) then
      holding[#holding + 1] = page[i]
    end
  end
  findings.reply.holding = holding
end

-- Takes a tier's counts from what is stored. Only a `thorough` look finds parts that the lane's record does not know.
local function count_tier(lane, kind, thorough)
  local tier, suffix = parked.tier_of(lane, kind), kind .. ":" .. lane.id
  local before, head, packed, sorted = tier.listed + (tier.sorted or 0), 0, 0, 0
  if thorough or tier.head or tier.packed or tier.sorted then
    head, sorted = call("LLEN", base .. "head-" .. suffix), call("ZCARD", base .. "sorted-" .. suffix)
    for _, record in ipairs(call("ZRANGE", base .. "chunks-" .. suffix, 0, -1)) do
      packed = packed + (chunks.parse(record) or { jobs = 0 }).jobs
    end
  end
  local listed = head + packed + call("LLEN", base .. suffix)
  if listed ~= tier.listed or head ~= (tier.head or 0) or packed ~= (tier.packed or 0)
    or sorted ~= (tier.sorted or 0) then
    note("a wrong count of a lane's parked jobs", nil, lane, before, listed + sorted)
    if before > listed + sorted then
      findings.lose("a parked job that is gone from its lane", before - listed - sorted)
    end
    lane.tiers[kind] = { listed = listed, head = head > 0 and head or nil, packed = packed > 0 and packed or nil,
      sorted = sorted > 0 and sorted or nil, low = tier.low }
    parked.stir(lane)
  end
  return listed + sorted
end

-- A lane keeps its place if that is in the line that its record names. Otherwise it goes to the back.
local function check_place(lane)
  for position, limit in ipairs(lane.limits) do
    local is_there = position < #lane.limits and call("ZSCORE", base .. "line:" .. limit.id, lane.id) ~= false
    if is_there ~= (lane.line == limit and limit.lane ~= lane.id) then
      note(is_there and "a lane in a line that is not its own" or "a lane missing from its line", nil, lane)
      count_line(limit)
      if is_there then limit.waiting = limit.waiting - 1 else lane.line, lane.stored.line = nil, nil end
      store.score("line:" .. limit.id, lane.id, false)
    end
  end
  if not lane.line and lane.parked > 0 and not lane.extra.stalled then
    note("a lane missing from its line", nil, lane)
    for _, limit in ipairs(lane.limits) do count_line(limit) end
    parked.stir(lane)
  end
end

local function check_lane(lane, thorough)
  local count = 0
  for _, kind in ipairs(thorough and parked.KINDS or parked.kinds_of(lane)) do
    count = count + count_tier(lane, kind, thorough)
  end
  correct(lane, lane, "parked", count, "a lane's parked jobs")
  if thorough or lane.extra.aside then
    correct(lane, lane.extra, "aside", call("ZCARD", base .. "aside:" .. lane.id), "jobs set aside")
  end
  if lane.stored then check_listing(lane) end
  check_place(lane)
  check_timer("lane", lane)
  if lane.extra.awaits_chunk and not due.time_of("pack", lane.id) then
    note("a lane that waits for a chunk which nothing would load", nil, lane)
    due.set("pack", lane.id, now)
  end
  if lane.stored then expect("waits", lane.id, lane.stored.since) end
end

-- The lanes that own these keys. The list of a lane that has a record is left to the scan of the records.
local function check_keys(request)
  for _, name in ipairs(request.names) do
    local kind, id = name:match("^([^:]*):(.*)")
    if kind ~= "lane" or call("HEXISTS", KEYS[1], "l:" .. id) == 0 or lanes.open(id).parked == 0
      or lanes.open(id).extra.tiers then
      local lane = lanes.open(id)
      if not lane.is_checked then check_lane(lane, true) end
      lane.is_checked = true
    end
  end
end

-- A page of `semaphores`, for its lanes.
local function check_lanes()
  local page = findings.scan("HSCAN")
  for i = 1, #page, 2 do
    if page[i]:match("^l:") then check_lane(lanes.open(page[i]:sub(3))) end
  end
end

-- A key's counts are the sums of its lanes'.
local function count_key(key)
  correct(key, key.extra, "lanes", call("ZCARD", base .. "lanes:" .. key.id), "a key's lanes")
  local sum, aside = 0, 0
  for _, lane in ipairs(lanes.of(key, key.extra.lanes)) do
    sum, aside = sum + lane.parked, aside + (lane.extra.aside or 0)
    if not lane.stored then
      note("a key that names a lane which is gone", nil, key)
      lanes.list_at(key, lane, false)
    end
  end
  correct(key, key, "parked", sum, "a key's parked jobs")
  correct(key, key.extra, "aside", aside, "jobs set aside")
  expect("keys", key.id, (key.parked > 0 or key.extra.shown) and key.parked or nil)
end

local function check_limit(limit)
  count_line(limit)
  check_timer("limit", limit)
  if (store.get("controls", limit.id) ~= false) ~= (limit.extra.controlled == true) then
    note("controls that are not what their limit says", limit.extra.controlled and CONTROLS or nil, limit)
    limit.extra.controlled = true
    limits.review(limit, true)
  end
  if limit.extra.asking and not due.time_of("ask", limit.id) then
    note("a function that nothing would ask again", nil, limit)
    due.set("ask", limit.id, now)
  end
  if limit.is_key then count_key(limit) end
  if limit == whole then return end
  if limit.extra.listed or limit.waiting > 0 then expect("line:g", limit.id, limit.extra.listed) end
  local is_attended = limit.extra.listed or limit.extra.timer or group.extra.sweep or limit.waiting == 0
  local lane = not is_attended and not (limit.size >= 0 and limit.used >= limit.size) and lines.first(limit)
  if lane and not limits.lack(limit, lane.extra) then note("a free slot beside a backlog", nil, limit) end
end

-- A page of `semaphores` or of `controls`, for its limits. The reply's `sums` has what each lane and key adds to its
-- worker or to the group: {its field, that limit's id, {parked, aside, width}}.
local function check_limits()
  local page, sums = findings.scan("HSCAN"), {}
  for i = 1, #page, 2 do
    local lane = page[i]:match("^l:") and lanes.open(page[i]:sub(3))
    local limit = (page[i] == "g" or page[i]:match("^[wkn][:.]")) and limits.open(page[i])
    if limit then check_limit(limit) end
    sums[#sums + 1] = lane and { page[i], lane.worker.id, { lane.parked, lane.extra.aside or 0, lane.width } }
      or limit and { page[i], limit.is_key and "g" or limit.id, { 0, 0, limit.is_key and limit.width or 0 } } or nil
  end
  findings.reply.sums = sums
end

-- A page of a line, or of `waits` or `keys`. Members that have a record were checked with it.
local function check_members(request)
  local page, name = findings.scan("ZSCAN", 500), request.name
  local has_limits = name == "keys" or name == "line:g"
  for i = 1, #page, 2 do
    local is_gone = call("HEXISTS", KEYS[1], (has_limits and "" or "l:") .. page[i]) == 0
    if is_gone or name == "line:g" and not limits.open(page[i]).extra.listed then expect(name, page[i], nil) end
  end
end

-- What `check_limits` would have added up, in one look.
local function add_up()
  local all, sums, keys = call("HGETALL", KEYS[1]), { g = { 0, 0, 0 } }, 0
  for i = 1, #all, 2 do
    local worker = all[i]:match("^l:([^\1\2\t]*)") or all[i]:match("^w:(.*)")
    local sum = worker and (sums["w:" .. worker] or { 0, 0, 0 })
    if worker then sums["w:" .. worker] = sum end
    if all[i]:match("^l:") then
      local count, _, _, _, _, width, _, _, _, _, _, extra = cmsgpack.unpack(all[i + 1])
      sum[1], sum[2], sum[3] = sum[1] + count, sum[2] + (extra.aside or 0), sum[3] + width
    elseif all[i]:match("^[kn][:.]") then
      sums.g[3], keys = sums.g[3] + select(9, cmsgpack.unpack(all[i + 1])), keys + 1
    end
  end
  return sums, keys
end

-- Gives the workers and the group their `sums`, by id, and the number of `keys`. They are good only if the group still
-- has the count of `calls` that it had before they were taken. If not, the reply says `busy`. Its `workers` has each
-- worker, and whether it has to be flagged.
local function set_totals(request)
  local sums, keys, total = request.sums, request.keys, { 0, 0 }
  findings.reply.busy, findings.reply.workers = request.calls ~= group.calls, {}
  for id, sum in pairs(sums) do
    local limit = limits.open(id)
    if limit ~= whole and not findings.reply.busy then
      correct(limit, limit, "parked", sum[1], "parked jobs")
      correct(limit, limit.extra, "aside", sum[2], "jobs set aside")
      correct(limit, limit, "width", sum[3], "jobs that could run")
      total[1], total[2] = total[1] + sum[1], total[2] + sum[2]
    end
    if limit ~= whole and not limit.extra.moved then
      -- A process that has the worker's rule needs no flag, and a refresh of that rule sets none.
      local extra = limit.extra
      local is_held = extra.cap and extra.cap.source == "flag" or extra.drop or extra.rates
        or extra.fixed and not limit.rule.declared
      table.insert(findings.reply.workers, { id:sub(3), is_held and true or false })
    end
  end
  if findings.reply.busy then return end
  correct(whole, whole, "parked", total[1], "parked jobs")
  correct(whole, whole.extra, "aside", total[2], "jobs set aside")
  correct(whole, whole, "width", sums.g and sums.g[3] or 0, "jobs that could run")
  correct({}, group, "keys", keys, "keys")
end

-- A repair of a group that is never still takes the sums again, in one look.
local function set_last_totals(request)
  if request.calls ~= group.calls and not request.look_only then
    request.calls, request.sums, request.keys = group.calls, add_up()
  end
  set_totals(request)
end

-- Puts back a rule in force that is lost, from its versions.
local function check_rules()
  for _, id in ipairs({ "g", unpack(versions.workers()) }) do
    local version = versions.find(versions.read(id), function(known) return known.in_force end)
    if version and not store.get("semaphores", id == "g" and "rules" or "r" .. id) then
      note("a rule that is not in force")
      rules.set(limits.open(id), version.rule)
    end
  end
end

-- Every void mark is a chore. If those are too many to read, the count stands.
local function count_strays()
  local chores, later = due.page(due.CHORES, math.huge, MOST_CHORES)
  local strays = 0
  for _, chore in ipairs(chores) do
    if chore.kind == "void" and (voids.read(chore.id) or {}).queued then strays = strays + 1 end
  end
  if later or strays == group.extra.strays then return end
  note("a wrong count of void copies in the queue")
  group.extra.strays = strays > 0 and strays or nil
end

-- What the group's record says of its indexes, and whether its line is moving.
local function check_group()
  if store.get("semaphores", "unfinished") then
    note("a call that failed halfway, which the next one that Redis allows will finish")
  end
  local _, timer = due.page(due.TIMERS, 0, 0)
  local _, chore = due.page(due.CHORES, 0, 0)
  if timer and timer < (group.next_timer or math.huge) or chore and not group.extra.next_chore then
    note("work that is due, which nothing would take up")
    group.next_timer, group.extra.next_chore = timer, chore
  end
  if group.extra.strays then count_strays() end
  -- This script cannot push, so the scheduler stops at the first lane that it would serve.
  -- A rate wakes its line a little after it has room, to hand out its starts in batches.
  local is_due = group.next_timer and group.next_timer <= now
  local is_attended = whole.waiting == 0 or group.extra.behind or is_due or whole.extra.wake_at and whole.extra.timer
  if not is_attended and not schedule.run(function() end) then note("a free slot beside a backlog") end
  findings.reply.calls = group.calls
end

return {
  rules = check_rules, holding = find_holding, held = count_held, lane = check_lane, keys = check_keys,
  lanes = check_lanes, members = check_members, group = check_group, limits = check_limits, totals = set_totals,
  last_totals = set_last_totals,
}

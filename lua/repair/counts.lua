-- Makes the semaphores, the rings and the indexes of semaphores agree with the jobs.
local findings = require("repair.findings")
local group = require("state.group")
local lanes = require("state.lane")
local request = require("store.request")
local rings = require("state.ring")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

local note, call, base = findings.note, redis.call, store.base

local NOTHING = { ready = 0, running = 0 }
local CONTROLS = "any pause, limit, rate or flag that was kept with counts that are gone: `jobgate changes` lists "
  .. "what was set. The rules come back with the next job"

-- How many records a step of `totals` adds up.
local TOTALS_PAGE = 1000

-- A count that is too low was in a record that has been lost.
local function correct(record, field, found, what)
  if record[field] == found then return end
  note("a wrong count of " .. what, record[field] < found and CONTROLS or nil)
  record[field] = found
end

local function score_in(index, member)
  return tonumber(call("ZSCORE", base .. index, member))
end

-- `flow.save` writes an index only where it differs from the record, so the record is told what is there.
local function follow_index(sem, field, index, found)
  if sem[field] == found then return end
  note("a semaphore out of step with `" .. index .. "`", not store.get("semaphores", sem.id) and CONTROLS or nil)
  sem[field] = found
end

local opened = {}

-- Opens a semaphore with its ring's true size, which must be known before the ring is used.
local function open(id)
  local sem = semaphores.open(id)
  if opened[id] then return sem end
  opened[id] = true
  local waiting = call("ZCARD", base .. "ring:" .. id)
  if sem.waiting ~= waiting then note("a wrong count of waiting lanes") end
  sem.waiting = waiting
  follow_index(sem, "timer", "timers", score_in("timers", id))
  follow_index(sem, "asking", "asking", score_in("asking", id) and true)
  if sem.lanes then
    follow_index(sem, "listed", "keys", score_in("keys", id))
    follow_index(sem, "since", "waits", score_in("waits", id))
  end
  semaphores.review(sem, true)
  return sem
end

local function recount_held(sem)
  local held = require("repair.held")
  local found = held.by_semaphore[sem.id] or NOTHING
  correct(sem, "ready", found.ready, "ready jobs")
  correct(sem, "running", found.running, "running jobs")
  for name, record in pairs(sem.lanes or {}) do
    local of_lane = held.by_lane[lanes.open_at(sem, name).id] or NOTHING
    correct(record, "held", of_lane.ready + of_lane.running, "a lane's ready and running jobs")
  end
  semaphores.review(sem, true)
end

local function recount_parked(lane)
  local backlog = require("state.backlog")
  for _, priority in ipairs(backlog.PRIORITIES) do
    local counted, parked, sifted, is_spread_as_noted = backlog.size(lane, priority), backlog.lengths(lane, priority)
    if counted ~= parked or backlog.sifted(lane, priority) ~= sifted or not is_spread_as_noted then
      note("a wrong count of a lane's parked jobs", counted < parked and CONTROLS or nil)
      if counted > parked then
        local losses, text = findings.reply.losses, "a parked job that is gone from its lane"
        losses[text] = (losses[text] or 0) + counted - parked
      end
      backlog.recount(lane, priority)
    end
  end
end

-- A lane keeps its place if that is in the ring that its record names. Otherwise it goes to the back.
local function place(lane)
  local record, stays = lane.record, nil
  local named = record.ring
  for number, sem in ipairs({ open("g"), open(lane.worker.id), lane.key }) do
    if score_in("ring:" .. sem.id, lane.id) then
      if number == named and record.parked > 0 then
        stays = number
      else
        note("a lane in a ring that is not its own")
        record.ring = number
        rings.leave(lane)
      end
    end
  end
  record.ring = stays
  if record.stalled and not score_in("moves", "lane:" .. lane.id) then
    note("a lane that waits for a chunk which nothing would load")
    record.look_at = nil
    require("state.move").look_soon(lane)
  end
  if not (stays or named) and require("state.backlog").is_waiting(lane) then return end
  if not stays and (named or record.parked > 0) then note("a lane missing from its ring") end
  if not stays and record.parked > 0 then require("flow.schedule").enter(lane) end
end

-- The semaphores that this step is to mend. All their lanes are opened before any is mended.
local wanted, is_wanted = {}, {}

local function want(id)
  if not is_wanted[id] then wanted[#wanted + 1], is_wanted[id] = id, true end
end

local function want_lane(id)
  want(lanes.open(id).key.id)
end

local function mend_wanted()
  for _, id in ipairs(wanted) do
    local sem = open(id)
    local holds, parked = sem.ready ~= 0 or sem.running ~= 0, 0
    for name, record in pairs(sem.lanes or {}) do
      local lane = lanes.open_at(sem, name)
      recount_parked(lane)
      place(lane)
      holds, parked = holds or record.held ~= 0, parked + record.parked
    end
    if sem.lanes then correct(sem, "parked", parked, "a key's parked jobs") end
    -- The audit looks at these two by itself, a page at a time.
    if holds and not request.look_only then recount_held(sem) end
    if not request.look_only and require("read.audit").is_forgotten(sem) then note("a free slot beside a backlog") end
  end
end

-- Counts every ready and running job. This comes before a hidden backlog is found, so that limits hold.
local function held()
  local found = require("repair.held")
  for id in pairs(found.by_lane) do lanes.open(id) end
  for id in pairs(found.by_semaphore) do recount_held(semaphores.open(id)) end
  recount_held(group)
  require("flow.room").review_window()
end

-- The lanes whose lists are among the request's `names`.
local function lists()
  for _, name in ipairs(request.names) do
    if call("TYPE", base .. name).ok == "list" and not name:match("^damaged:") and name:find(":", 1, true) then
      want_lane(name:match(":(.*)"))
      if name:match("^head%-") then lanes.open(name:match(":(.*)")).may_be_spread = true end
    end
  end
  mend_wanted()
end

-- The other lanes of its key keep their counts, by which their own chunks are yet to be judged.
local function one_lane(lane)
  open(lane.key.id)
  recount_parked(lane)
  place(lane)
end

-- The lanes in the keys' rings that are the request's `names`. Each has at most one for each worker.
local function key_rings()
  for _, name in ipairs(request.names) do
    for _, id in ipairs(call("ZRANGE", base .. name, 0, -1)) do want_lane(id) end
  end
  mend_wanted()
end

-- A page of `semaphores`.
local function records()
  local page = findings.scan("HSCAN", findings.PAGE)
  for i = 1, #page, 2 do
    if page[i] == "g" or page[i]:match("^[wkn]:") then want(page[i]) end
  end
  mend_wanted()
end

-- A page of a ring, or of an index of semaphores.
local function index()
  local page, add = findings.scan("ZSCAN", findings.PAGE), request.name:match("^ring:") and want_lane or want
  for i = 1, #page, 2 do add(page[i]) end
  mend_wanted()
end

local function add_key(sums, key)
  sums.g.width = sums.g.width + key.width
  for name, record in pairs(key.lanes) do
    local sum = sums["w:" .. name] or { parked = 0, width = 0 }
    sum.parked, sum.width, sums["w:" .. name] = sum.parked + record.parked, sum.width + record.width, sum
    sums.g.parked = sums.g.parked + record.parked
  end
end

local function add_records(sums, page)
  sums.g = sums.g or { parked = 0, width = 0 }
  for i = 1, #page, 2 do
    local id = page[i]
    if id:match("^[kn]:") then add_key(sums, require("state.key_record").decode(page[i + 1])) end
    if id:match("^w:") then sums[id] = sums[id] or { parked = 0, width = 0 } end
  end
  return sums
end

local function disagree(sums)
  for id, sum in pairs(sums) do
    local sem = semaphores.open(id)
    if sem.parked ~= sum.parked or sem.width ~= sum.width then return true end
  end
end

-- Adds up a page of keys, and after the last gives the workers and the group the sums. `request.carry`
-- is the sums so far, which are good only if no call has come since. If one has, a repair adds them all up
-- at once, and an audit passes over them.
local function totals()
  local carry = request.carry or { calls = group.calls, sums = {} }
  if carry.calls ~= group.calls and not request.look_only then
    carry = { calls = group.calls, sums = add_records({}, call("HGETALL", base .. "semaphores")) }
  else
    add_records(carry.sums, findings.scan("HSCAN", TOTALS_PAGE))
  end
  if findings.reply.cursor ~= "0" then
    findings.reply.carry = carry
    return
  end
  -- After a failover a cursor skips or repeats keys, so no count is corrected on the word of the pages.
  if request.carry and not request.look_only and disagree(carry.sums) then
    carry.sums = add_records({}, call("HGETALL", base .. "semaphores"))
  end
  findings.reply.workers = {}
  for id, sum in pairs(carry.sums) do
    local sem = semaphores.open(id)
    if carry.calls == group.calls then
      correct(sem, "parked", sum.parked, "parked jobs")
      correct(sem, "width", sum.width, "jobs that could run")
    end
    if sem ~= group then
      -- A process that has the worker's rule needs no flag, and a refresh of that rule sets none.
      local needs_flag = sem.flags or sem.rate or sem.override and not sem.rule
      table.insert(findings.reply.workers, { id:sub(3), needs_flag and true or false })
    end
  end
end

-- What the group's record says of its indexes.
local function summary()
  local aside, strays = call("ZCARD", base .. "aside"), call("ZCARD", base .. "strays")
  if group.aside ~= aside then note("a wrong count of jobs set aside") end
  if (group.strays or 0) ~= strays then note("a wrong count of void copies in the queue") end
  group.aside, group.strays = aside, strays > 0 and strays or nil
  if not group.waking and call("EXISTS", base .. "wake") == 1 then
    note("work in `wake` that nothing would take up")
    group.waking = true
  end
  if not group.next_move and call("ZCARD", base .. "moves") > 0 then
    note("work in `moves` that nothing would take up")
    group.next_move = require("store.clock").now
  end
  require("flow.room").review_window()
end

return {
  held = held, lists = lists, key_rings = key_rings, records = records, index = index, totals = totals,
  summary = summary, lane = one_lane,
}

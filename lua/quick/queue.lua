-- The part of the short path that parks jobs and makes them ready. `quick.lua` describes the `group` and
-- the keys that it is given. A function that decides returns nil if the call is for `call.lua`.
local call, format = redis.call, string.format

local KEY_RING = 3 -- as in `state.ring`
local NEW, RESUMED, RESUMED_AT_FRONT = 0, 1, 2 -- as in `flow.outbox`
local CHAIN = 1000 -- as in `flow.front`
local MOST_READY = 128 -- as in `ops.submit`
local FEWEST_TO_SPREAD, LARGE = 100, 65536 -- as in `state.backlog`
local LONG = 1024 * 1024 -- as in `flow.packing`
local BYTES_PER_UNIT = 8192 -- as in `flow.budget`

-- `window` is 0 while it is full.
local group, base, now, window, parked_by_others

-- The jobs made ready, in order. A key whose backlog has changed has a `backlog`:
--   since      the key's before this call
--   taken      how many stored entries have been made ready
--   appended   the entries to park
--   turn       the lane's, if it has joined its key's ring in this call
local issued = {}

local function begin(...)
  group, base, now, window, parked_by_others = ...
end

local function next_turn()
  group.turn = math.max(group.turn + 1, now * 1000)
  return group.turn
end

-- When a job was parked, its id and its queue; nothing unless the entry is a job's array and no more.
local function header(entry)
  if not entry or entry:byte() ~= 0x98 then return end
  local ok, at, kind, parked_at, recoveries, job_id, queue = pcall(cmsgpack.unpack_limit, entry, 7, 1)
  if not (ok and at > 0 and kind == 1 and type(parked_at) == "number" and type(recoveries) == "number"
    and type(job_id) == "string" and type(queue) == "string") then
    return
  end
  -- The payload is binary, with a length of one byte or of two.
  local form, high, low = entry:byte(at + 1, at + 3)
  if low and (form == 0xc4 and #entry == at + 2 + high or form == 0xc5 and #entry == at + 3 + high * 256 + low) then
    return parked_at, job_id, queue
  end
end

local function backlog_of(key)
  key.backlog = key.backlog or { since = key.since, taken = 0, appended = false, turn = false }
  return key.backlog
end

-- As `flow.issue`, if the wider semaphores have room and the window stays open. The caller is given `sent`.
local function issue(key, entry, sent, how)
  local parked_at, job_id, queue = header(entry)
  if not parked_at or group.ready + group.running >= group.limit or group.ready + 1 >= window
    or #issued >= MOST_READY then
    return
  end
  local turn = next_turn()
  local ticket = { lane = key.lane, queue = queue, turn = turn, sent = now }
  if how ~= NEW then ticket.waited = math.max(now - parked_at, 0) end
  if how == RESUMED_AT_FRONT then ticket.front, how = true, how + group.ready end
  issued[#issued + 1] = { copy = format("%d:", now) .. job_id, ticket = ticket, entry = entry, sent = sent, how = how }
  key.ready, group.ready = key.ready + 1, group.ready + 1
  return true
end

-- As `flow.schedule` and `flow.resume`: the lanes of the `freed` keys take turns until their keys are full.
local function hand_on(freed, handed_on, budget)
  local line = {}
  for i = 1, #freed do
    local key = freed[i]
    if key.ring and key.ready + key.running < key.limit then
      line[#line + 1], key.ring, backlog_of(key).turn = key, false, next_turn()
    end
  end
  local at = 1
  while line[at] do
    local key = line[at]
    local backlog = key.backlog
    local taken = backlog.taken
    local entry, following = unpack(call("LRANGE", base .. "lane:" .. key.lane, format("%d", taken),
      format("%d", taken + 1)))
    local since = key.parked > 1 and header(following)
    if not entry or since == nil or budget <= 0 then return end
    budget = budget - 1 - #entry / BYTES_PER_UNIT

    local how, cost = RESUMED, math.max(group.job_time, 1)
    if handed_on > 0 and cost <= CHAIN and cost <= (group.front_credit or 0) then
      how, handed_on, group.front_credit = RESUMED_AT_FRONT, handed_on - 1, group.front_credit - cost
    end
    group.served = math.max(group.served or 0, backlog.turn)
    if not issue(key, entry, entry, how) then return end

    key.parked, group.parked, key.since = key.parked - 1, group.parked - 1, since
    backlog.taken, backlog.turn = taken + 1, key.parked > 0 and next_turn()
    if key.parked > 0 then
      if key.ready + key.running < key.limit then line[#line + 1] = key else key.ring = KEY_RING end
    end
    at = at + 1
  end
  return true
end

-- As `ops.submit`, where a lane that begins to wait does so for its key.
local function submit(key, first, count)
  if #issued >= MOST_READY then return end
  local ready = 0
  while ready < count and key.parked == 0 and key.ready + key.running < key.limit do
    if group.parked > parked_by_others then group.served = group.turn end
    if not issue(key, ARGV[first + ready], first + ready, NEW) then return end
    ready = ready + 1
  end
  if ready < count then
    local length = key.parked + count - ready
    if length >= FEWEST_TO_SPREAD and length * #ARGV[first + count - 1] >= LONG
      and call("HGET", KEYS[1], "format") == "2" then
      return
    end
    local backlog = backlog_of(key)
    if key.parked == 0 then
      key.since, key.ring, backlog.turn = header(ARGV[first + ready]), KEY_RING, next_turn()
      if not key.since then return end
    end
    local appended = backlog.appended or {}
    for i = first + ready, first + count - 1 do
      if #ARGV[i] > LARGE then return end
      appended[#appended + 1] = ARGV[i]
    end
    backlog.appended, key.parked, group.parked = appended, key.parked + count - ready, group.parked + count - ready
  end
  return { ready = ready, parked = count - ready }
end

-- The names of the new copies, once `names_are_free` has been asked.
local copies

-- Whether no two jobs want one name. Where they do, `flow.copy` finds another.
local function names_are_free()
  if not issued[1] then return true end
  local named = {}
  copies = {}
  for i = 1, #issued do
    local copy = issued[i].copy
    if named[copy] then return false end
    copies[i], named[copy] = copy, true
  end
  local found = call("HMGET", base .. "tickets", unpack(copies))
  for i = 1, #found do
    if found[i] then return false end
  end
  return true
end

-- Writes the tickets with `write`, and adds their copies to the `reply`. Returns their names, if there are any.
local function save_tickets(write, reply)
  if not copies then return nil end
  local tickets, entries, turns = {}, {}, {}
  for i = 1, #issued do
    local job, at = issued[i], #reply
    tickets[2 * i - 1], tickets[2 * i] = job.copy, cmsgpack.pack(job.ticket)
    entries[2 * i - 1], entries[2 * i] = job.copy, job.entry
    turns[2 * i - 1], turns[2 * i] = format("%d", job.ticket.turn), job.copy
    reply[at + 1], reply[at + 2], reply[at + 3], reply[at + 4] = job.copy, job.ticket.lane, job.sent, job.how
  end
  write("HSET", base .. "tickets", unpack(tickets))
  write("HSET", base .. "entries", unpack(entries))
  write("ZADD", base .. "ready", unpack(turns))
  return copies
end

local function save_backlog(write, key, id)
  local backlog = key.backlog
  if backlog.taken > 0 then write("LTRIM", base .. "lane:" .. key.lane, format("%d", backlog.taken), "-1") end
  if backlog.appended then write("RPUSH", base .. "lane:" .. key.lane, unpack(backlog.appended)) end
  if key.parked == 0 then
    write("ZREM", base .. "ring:" .. id, key.lane)
    write("ZREM", base .. "waits", id)
  else
    if backlog.turn then write("ZADD", base .. "ring:" .. id, format("%d", backlog.turn), key.lane) end
    if key.since ~= backlog.since then write("ZADD", base .. "waits", format("%d", key.since), id) end
  end
end

return {
  begin = begin, hand_on = hand_on, submit = submit, names_are_free = names_are_free, save_tickets = save_tickets,
  save_backlog = save_backlog,
}

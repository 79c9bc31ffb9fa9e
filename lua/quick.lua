-- The short path: enqueues, claims, releases and confirmations of one worker's jobs, on plain records.
--
-- It runs before `call.lua`, and gives the same reply and leaves the same state at a fraction of the
-- cost. It decides everything before it writes. At anything that it does not fully understand it returns
-- nil, and `call.lua` takes the call. `src/store/quick/tests.rs` holds the two paths to each other.
--
-- What is plain:
--   the group and the worker   have only the fields that `quick.lay_out` allows
--   a key                      is the nine values of `state.key_record`
--   a lane with parked jobs    is stopped by its key's limit, or by a full window that stays full
--
-- What nearly every call needs is in this one file, because loading a module costs about as much as a
-- Redis command. The last argument is the request again, as the row of values that
-- `src/store/quick/row.rs` describes. The reply has a 1 in front, which tells the caller who answered.
local call, pack, unpack_limit, format = redis.call, cmsgpack.pack, cmsgpack.unpack_limit, string.format
local UNLIMITED = math.huge

local request = { cmsgpack.unpack(ARGV[#ARGV]) }
local WORKER_ID = 16
local base, session, number, deadline, fleet_format, keep, new_holder, runner, lease, budget, answers_for_group,
  answers_for_worker, key_count, copy_count, worker_name, worker_id = unpack(request, 1, WORKER_ID)
local first_copy = WORKER_ID + key_count + 1

local stored = call("HMGET", KEYS[1], "format", "unfinished", "due", "g", unpack(request, WORKER_ID, first_copy - 1))
local stored_format, unfinished, stored_due, stored_group, stored_worker = unpack(stored, 1, 5)
local STORED_WORKER = 5
local format_stands = stored_format == "2" or stored_format == "1" and fleet_format < 2
if unfinished or not (format_stands and stored_group and stored_worker) then return end

-- The group and the worker, as `quick.lay_out` describes them.
local LAID_OUT, LAYOUT, FACTS = 0xdf, 1, 8
local GROUP_COUNTS, WORKER_COUNTS = ">c8dc7dc9dc7dc6dc7dc6d", ">c8dc7dc9dc7d"
local worker_is_laid_out = stored_worker:byte() == LAID_OUT
if stored_group:byte() ~= LAID_OUT then stored_group = require("quick.lay_out").group(stored_group) end
if stored_group and not worker_is_laid_out then stored_worker = require("quick.lay_out").worker(stored_worker) end
if not (stored_group and stored_worker) then return end

local group_facts_end, group_layout, group_skip, group_limit, group_answer, group_waiting, key_limit, window,
  window_full, has_one_worker, group_runner, group_lease, generation, next_beat, next_timer, next_void =
  unpack_limit(stored_group, 15, FACTS)
local worker_facts_end, worker_layout, worker_skip, worker_limit, worker_answer, worker_waiting =
  unpack_limit(stored_worker, 5, FACTS)
if group_layout ~= LAYOUT or worker_layout ~= LAYOUT then return end
local group_counts, worker_counts = group_facts_end + group_skip, worker_facts_end + worker_skip
local PARKED, parked, READY, ready, RUNNING, running, WIDTH, width, TURN, turn, CALLS, calls, SEEN, seen, group_last =
  struct.unpack(GROUP_COUNTS, stored_group, group_counts + 1)
local _, worker_parked, _, worker_ready, _, worker_running, _, worker_width, worker_last =
  struct.unpack(WORKER_COUNTS, stored_worker, worker_counts + 1)
local _, _, job_time, _, front_credit = unpack_limit(stored_group, 4, group_last - 1)
local _, _, served, _, delegate = unpack_limit(stored_worker, 4, worker_last - 1)

local time = redis.call("TIME")
local now = time[1] * 1000 + time[2] / 1000
now = now - now % 1
if now > deadline or now - seen > group_lease * 0.6 or next_timer and next_timer <= now or runner ~= group_runner
  or answers_for_group and not group_answer or answers_for_worker and not worker_answer
  or ready >= window and not window_full then
  return
end

-- Every job here is the one worker's, so its counts move with the group's, and only the group's are
-- followed. `limit` is the lower of the two limits, in terms of the group's counts.
local limit = group_limit < 0 and UNLIMITED or group_limit
if worker_limit >= 0 then limit = math.min(limit, worker_limit + ready + running - worker_ready - worker_running) end
local waits_for_window = window_full and has_one_worker and group_waiting > 0 and ready + running < limit
if ready + running > limit or group_waiting + worker_waiting > 0 and not waits_for_window then return end

local last_call = base .. "call:" .. session
local last = call("GET", last_call)
if last and select(2, unpack_limit(last, 1)) >= number then return end

local group = {
  parked = parked, ready = ready, running = running, limit = limit, turn = turn, served = served,
  job_time = job_time, front_credit = front_credit,
}
local parked_by_others = parked - worker_parked

-- The open keys, by their position in the request. Each has one lane. `widened` is the change in their widths.
local keys, widened, KEY_RING = {}, 0, 3

-- Opens a key, and takes its function's `answer` if there is one. Returns nil unless it is plain.
local function open(position, lane, answer, fresh)
  local key, record = keys[position], stored[STORED_WORKER + position]
  if not key then
    local its_parked, its_ready, its_running, waiting, its_limit, its_answer, since, worker, ring, more =
      0, 0, 0, 0, nil, answer, false, worker_name, false, nil
    if record then
      its_parked, its_ready, its_running, waiting, its_limit, its_answer, since, worker, ring, more =
        cmsgpack.unpack(record)
    end
    local in_force = lane == worker_name and -1 or key_limit or its_answer
    if worker ~= worker_name or more ~= nil or not in_force or in_force == 0 or record and its_limit ~= in_force then
      return
    end
    its_limit = in_force < 0 and UNLIMITED or in_force
    if ring == KEY_RING then
      if waiting ~= 1 or its_parked == 0 or not since or its_ready + its_running < its_limit then return end
    elseif waiting ~= 0 or (ring or its_parked > 0) and not (ring and since and waits_for_window) then
      return
    end
    local jobs = its_parked + its_ready + its_running
    key = {
      lane = lane, parked = its_parked, ready = its_ready, running = its_running, limit = its_limit,
      answer = its_answer, since = since, ring = ring,
    }
    keys[position], widened = key, widened - (jobs < its_limit and jobs or its_limit)
  end
  if answer and answer ~= key.answer and (fresh or not key.answer) then return end
  return key
end

-- By copy, the tickets of ready jobs. One that has ended is false.
local tickets
if copy_count > 0 then
  tickets = {}
  local found = call("HMGET", base .. "tickets", unpack(request, first_copy, first_copy + copy_count - 1))
  for i = 1, copy_count do
    local ticket = found[i] and cmsgpack.unpack(found[i])
    if ticket then
      -- The first byte of a small map gives its number of fields, so this allows these and no others.
      local fields = 4 + (ticket.front and 1 or 0) + (ticket.confirmed and 1 or 0) + (ticket.waited and 1 or 0)
      if found[i]:byte() ~= 0x80 + fields or not (ticket.lane and ticket.queue and ticket.turn and ticket.sent) then
        return
      end
    end
    tickets[request[first_copy + i - 1]] = ticket
  end
end

-- What the steps leave to write. Each is a list, once it has an item:
--   holders, confirmed       names and records to set
--   ended_holders, claimed   names to delete
--   started                  the record of the call's one new holder
local holders, ended_holders, confirmed, claimed, started

-- `quick.queue`, once a job is to be parked or made ready.
local queue

-- The keys whose lanes have room again, and how many slots that were in demand have come free.
local freed_keys, handed_on = nil, 0

local CHAIN = 1000 -- as in `flow.front`
local results, at = {}, first_copy + copy_count
repeat
  local kind = request[at]

  -- As in `flow.admit`, the jobs that wait have their chance before a newcomer, or else at the end.
  if not queue and (kind == "submit" or freed_keys and (kind == "claim" or not kind)) then
    queue = require("quick.queue")
    queue.begin(group, base, now, window_full and 0 or window, parked_by_others)
    if freed_keys and not (has_one_worker and queue.hand_on(freed_keys, handed_on, budget)) then return end
  end

  if kind == "release" then
    local name, count = request[at + 1], request[at + 2]
    local record = call("HGET", base .. "running", name)
    record = record and cmsgpack.unpack(record)
    if not record or record[2] ~= false then return end
    local first_job = at + 3
    at = first_job + 3 * count
    for job = first_job, at - 1, 3 do
      local field, position, lane = 3 + 2 * request[job], request[job + 1], request[job + 2]
      local key = record[field] == lane and open(position, lane)
      if not key or key.running == 0 then return end
      key.running, record[field], record[field + 1] = key.running - 1, false, false
    end
    group.running = group.running - count

    for job = first_job, parked > 0 and at - 1 or 0, 3 do
      local key, took, freed = keys[request[job + 1]], math.min(now - record[1], 4 * CHAIN), handed_on + count
      group.job_time = group.job_time and group.job_time + (took - group.job_time) / 8 or took
      if key.ready + key.running + freed >= key.limit or group.ready + group.running + freed >= limit then
        handed_on = handed_on + 1
      end
      if key.ring == KEY_RING then
        freed_keys = freed_keys or {}
        freed_keys[#freed_keys + 1] = key
      end
    end

    local field = 3
    while record[field] == false do field = field + 2 end
    if record[field] then
      holders = holders or {}
      holders[#holders + 1], holders[#holders + 2] = name, pack(record)
    elseif ended_holders then
      ended_holders[#ended_holders + 1] = name
    else
      ended_holders = { name }
    end
    results[#results + 1] = "done"

  elseif kind == "claim" or kind == "claim_ticket" then
    local position, lane, answer, fresh, count = unpack(request, at + 1, at + 5)
    local key, places = open(position, lane, answer, fresh), {}
    if not key or lease ~= group_lease then return end
    for i = 1, count do
      local copy, waited = request[at + 5 + i], nil
      if kind == "claim" then
        -- As in `flow.admit`, the last slot is kept for a lane that waits for the window.
        local free = limit - group.ready - group.running - (waits_for_window and 1 or 0)
        if key.parked > 0 or key.ready + key.running >= key.limit or free <= 0 then return end
        if group.parked > parked_by_others then group.served = group.turn end
        key.running, group.running = key.running + 1, group.running + 1
      else
        local ticket = tickets[copy]
        if not ticket or ticket.lane ~= lane or key.ready == 0 or key.running >= key.limit then return end
        key.ready, key.running = key.ready - 1, key.running + 1
        group.ready, group.running = group.ready - 1, group.running + 1
        if window_full and group.ready <= window - window / 10 then return end
        if group.parked > 0 and not ticket.front then
          local earned = CHAIN * math.min(1, group.running / (group.ready + 1))
          group.front_credit = math.min((group.front_credit or 0) + earned, CHAIN * group.running)
        end
        claimed = claimed or {}
        claimed[#claimed + 1], tickets[copy], waited = copy, false, ticket.waited
      end
      if started then
        started[#started + 1], started[#started + 2] = lane, copy
      else
        started = { now, false, lane, copy }
      end
      places[i] = waited and { place = #started / 2 - 2, waited = waited } or #started / 2 - 2
    end
    results[#results + 1], at = places, at + 6 + count

  elseif kind == "confirm" then
    local count = request[at + 1]
    for i = at + 2, at + 1 + count do
      local ticket = tickets[request[i]]
      if ticket then
        ticket.confirmed, confirmed = now, confirmed or {}
        confirmed[#confirmed + 1], confirmed[#confirmed + 2] = request[i], pack(ticket)
      end
    end
    results[#results + 1], at = "done", at + 2 + count

  elseif kind == "submit" then
    local position, lane, answer, fresh, count, first_entry = unpack(request, at + 1, at + 6)
    local key = open(position, lane, answer, fresh)
    local result = key and queue.submit(key, first_entry, count)
    if not result then return end
    results[#results + 1], at = result, at + 7
  end
until not kind
if queue and not queue.names_are_free() then return end

-- All is decided. The records of the semaphores come first, as in `flow.save`.
local semaphores = { "g", false }
for position = 1, key_count do
  local key = keys[position]
  local jobs = key.parked + key.ready + key.running
  widened = widened + (jobs < key.limit and jobs or key.limit)
  if jobs > 0 then
    -- Packing an array and dropping its header is quicker than packing its values one by one.
    local record = pack({
      key.parked, key.ready, key.running, key.ring == KEY_RING and 1 or 0, key.limit == UNLIMITED and -1 or key.limit,
      key.answer or false, key.since, worker_name, key.ring,
    }):sub(2)
    if record ~= stored[STORED_WORKER + position] then
      semaphores[#semaphores + 1], semaphores[#semaphores + 2] = request[WORKER_ID + position], record
    end
  end
end

semaphores[2] = stored_group:sub(1, group_counts)
  .. struct.pack(GROUP_COUNTS, PARKED, group.parked, READY, group.ready, RUNNING, group.running,
    WIDTH, width + widened, TURN, group.turn, CALLS, calls + 1, SEEN, now)
  .. (group.job_time == job_time and group.front_credit == front_credit and stored_group:sub(group_last)
    or pack("job_time", group.job_time, "front_credit", group.front_credit))

if group.parked ~= parked or group.ready ~= ready or group.running ~= running or widened ~= 0
  or group.served ~= served or not worker_is_laid_out then
  worker_parked = group.parked - parked_by_others
  if worker_parked == 0 then group.served, delegate = nil, nil end
  semaphores[#semaphores + 1], semaphores[#semaphores + 2] = worker_id, stored_worker:sub(1, worker_counts)
    .. struct.pack(WORKER_COUNTS, PARKED, worker_parked, READY, worker_ready + group.ready - ready,
      RUNNING, worker_running + group.running - running, WIDTH, worker_width + widened)
    .. (worker_parked > 0 and group.served == served and stored_worker:sub(worker_last)
      or pack("served", group.served, "delegate", delegate))
end

local due = group.ready + group.running > 0 and (next_beat or now) or UNLIMITED
if next_timer and next_timer < due then due = next_timer end
if next_void and next_void < due then due = next_void end
if due < UNLIMITED and due ~= tonumber(stored_due) then
  semaphores[#semaphores + 1], semaphores[#semaphores + 2] = "due", format("%d", due)
end

-- Once a write has failed, it and the rest are gathered for `store.unfinished`, in their positions.
local written, left, cause = 0, nil, nil
local function write(...)
  if left then
    left[#left + 1] = { ... }
    return
  end
  local result = redis.pcall(...)
  if type(result) ~= "table" or not result.err then
    written = written + 1
  else
    left, cause = written == 0 and { { ... } } or { false, { ... } }, result.err
  end
end

write("HSET", KEYS[1], unpack(semaphores))
if due == UNLIMITED and stored_due then write("HDEL", KEYS[1], "due") end
for position = 1, key_count do
  local key, id = keys[position], request[WORKER_ID + position]
  if key.parked + key.ready + key.running == 0 then
    write("HDEL", KEYS[1], id)
    write("ZREM", base .. "keys", id)
  elseif key.backlog or not stored[STORED_WORKER + position] then
    write("ZADD", base .. "keys", format("%d", key.parked), id)
    if key.backlog then queue.save_backlog(write, key, id) end
  end
end
if started then
  if holders then
    write("HSET", base .. "running", new_holder, pack(started), unpack(holders))
  else
    write("HSET", base .. "running", new_holder, pack(started))
  end
  write("ZADD", base .. "leases", format("%d", now + lease), new_holder)
elseif holders then
  write("HSET", base .. "running", unpack(holders))
end
if ended_holders then
  write("HDEL", base .. "running", unpack(ended_holders))
  write("ZREM", base .. "leases", unpack(ended_holders))
end
if confirmed then write("HSET", base .. "tickets", unpack(confirmed)) end

local head = pack({ now = now, generation = generation, calls = calls + 1,
  pressed = group.parked > 0 and not window_full or nil })
local answers = pack({ results = results })
local reply = { 1, head, answers }
local copies = queue and queue.save_tickets(write, reply)
if claimed then
  write("HDEL", base .. "tickets", unpack(claimed))
  write("HDEL", base .. "entries", unpack(claimed))
  write("ZREM", base .. "ready", unpack(claimed))
end
write("SET", last_call, pack(number, answers, copies or false), "PX", keep)

if not left then return reply end
local failed = left[1] and 1 or 2
return require("store.unfinished").keep(left, failed, left[failed][1], cause, stored_format)

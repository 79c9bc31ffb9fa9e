-- Holders. The jobs that one call starts share holders, so that a job needs no record and no lease
-- of its own. A holder's record is {since, turn, then for each place a lane and a copy}, and a place
-- whose job has ended has false for both. `turn` is false unless the gate keeps the job's entry, and
-- such a job has a holder to itself.
local holders = {}
local PLACES = 32

local lease_ends = digits(now + request.lease)
local opened, filling, taken = {}, nil, PLACES

local function holder_name(index)
  return string.format("%s/%d.%d", request.session, request.number, index)
end

-- Gives a job the call's next seat, and returns it. Seat n is place n % PLACES, from 0, of holder n / PLACES.
function holders.seat(lane_id, copy)
  if taken == PLACES then
    filling, taken = { now, false, false, false }, 0
    opened[#opened + 1] = filling
  end
  filling[2 * taken + 3], filling[2 * taken + 4] = lane_id, copy
  taken = taken + 1
  return (#opened - 1) * PLACES + taken - 1
end

-- The same, for a job whose entry is kept until its release.
function holders.seat_alone(lane_id, copy, entry)
  local name = holder_name(#opened)
  store.put("entries", name, entry)
  store.put("keepers", copy, name)
  opened[#opened + 1], taken = { now, lanes.next_turn(), lane_id, copy }, PLACES
  return (#opened - 1) * PLACES
end

function holders.extend(name)
  store.score("leases", name, lease_ends)
end

function holders.read(name)
  local stored = store.get("running", name)
  return stored and decode(stored) or nil
end

-- Frees the slots of the jobs in these places, and ends the holder with its last job.
function holders.vacate(name, record, places)
  if record[2] then
    store.put("entries", name, false)
    if store.get("keepers", record[4]) == name then store.put("keepers", record[4], false) end
  end
  local lane_id, count = nil, 0
  for i = 1, #places do
    local at = 2 * places[i] + 3
    local its_lane = record[at]
    if its_lane then
      if its_lane ~= lane_id then
        if lane_id then tickets.free(lanes.get(lane_id), "running", count) end
        lane_id, count = its_lane, 0
      end
      record[at], record[at + 1], count = false, false, count + 1
    end
  end
  if not lane_id then return end
  tickets.free(lanes.get(lane_id), "running", count)
  for at = 3, #record, 2 do
    if record[at] then return store.put("running", name, pack(record)) end
  end
  store.put("running", name, false)
  store.score("leases", name, false)
end

function holders.save()
  for i = 1, #opened do
    local name = holder_name(i - 1)
    store.put("running", name, pack(opened[i]))
    holders.extend(name)
  end
end

-- {"release", holder, places}: the jobs in these places have ended. Returns "lost" if their lease had been reaped.
function ops.release(op)
  local record = holders.read(op[2])
  if not record then return "lost" end
  holders.vacate(op[2], record, op[3])
  return "done"
end

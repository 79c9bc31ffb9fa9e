-- Discarding parked jobs, and what an operator does with jobs set aside.

-- Discarding a job costs this share of the budget that making one ready does.
local DISCARD_COST = 0.2

-- {"purge", lane, cutoff}: discards from the front of a lane the jobs parked up to `cutoff`.
-- Returns {how many, 0, "again" if more remain}.
function ops.purge(op)
  local lane, count = lanes.get(op[2]), 0
  while lane.parked > 0 do
    if budget.left <= 0 then return { count, 0, "again" } end
    local entry = lanes.peek(lane)
    if entry and (entries.header(entry) or 0) > op[3] then break end
    if lanes.pop(lane) then count = count + 1 end
    budget.left = budget.left - DISCARD_COST - (entry and #entry / BYTES_PER_UNIT or 0)
  end
  return { count, 0, "done" }
end

-- {"sift", lane, purge's name, first step, verdicts}: one step of a filtered purge. `verdicts`
-- maps "PARKED AT:JOB ID" to whether that job is discarded; the step ends at a job without one.
-- Returns {discarded, kept, "again" | "done" | "lost" if another purge has taken the lane over}.
function ops.sift(op)
  local lane, verdicts, discarded, kept = lanes.get(op[2]), op[5], 0, 0
  if lane.parked == 0 then return { 0, 0, "done" } end
  if op[4] then lane.sifter = op[3] end
  if lane.sifter and lane.sifter ~= op[3] then return { 0, 0, "lost" } end
  local rest, sifted = base .. "lane:" .. lane.id, base .. "sifted:" .. lane.id
  local entry = call("LINDEX", rest, 0)
  while entry and discarded + kept < request.budget * 4 do
    local parked_at, _, job_id = entries.header(entry)
    local discard = parked_at ~= nil and verdicts[parked_at .. ":" .. job_id]
    if discard == nil then break end
    if discard then
      call("LTRIM", rest, 1, -1)
      discarded = discarded + 1
    else
      call("RPUSH", sifted, entry)
      call("LTRIM", rest, 1, -1)
      kept, lane.sifted = kept + 1, (lane.sifted or 0) + 1
    end
    entry = call("LINDEX", rest, 0)
  end
  if discarded > 0 then lanes.removed(lane, discarded) end
  if entry then return { discarded, kept, "again" } end
  if lane.sifted then call("RENAME", sifted, rest) end
  lane.sifted, lane.sifter = nil, nil
  return { discarded, kept, "done" }
end

-- {"end_aside", name, replay}: takes a job out of those set aside, and voids its copies. With
-- `replay` it parks at the back of its lane, as new. Returns 1, or 0 if it was not there.
function ops.end_aside(op)
  local ticket = tickets.read(op[2])
  if not (ticket and ticket.aside) then return 0 end
  local entry = op[3] and store.get("entries", op[2])
  if entry and not entries.header(entry) then return 0 end
  tickets.close(op[2], ticket)
  if entry then lanes.append(lanes.get(ticket.lane), { entries.with(entry, now, 0) }, 1, 1) end
  return 1
end

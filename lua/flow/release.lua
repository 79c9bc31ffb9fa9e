-- Ends a holder's lease and frees its slots. Returns its lane, its copy and, if the gate kept
-- its entry, its turn; nothing if it holds no slots.
local function end_lease(holder)
  local stored = store.get("running", holder)
  if not stored then return nil end
  local lane_id, copy, _, kept = decode(stored)
  local lane = lanes.get(lane_id)
  store.put("running", holder, false)
  store.score("leases", holder, false)
  if kept then
    store.put("entries", holder, false)
    if store.get("keepers", copy) == holder then store.put("keepers", copy, false) end
  end
  tickets.free(lane, "running")
  return lane, copy, kept
end

-- {"release", holder}: a job has ended. Returns "lost" if its lease had been reaped.
function ops.release(op)
  return end_lease(op[2]) and "done" or "lost"
end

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
  tickets.free(lane, "running", 1)
  return lane, copy, kept
end

-- {"release", holder}: a job has ended. Returns "lost" if its lease had been reaped.
function ops.release(op)
  return end_lease(op[2]) and "done" or "lost"
end

-- {"finish", lane, first, positions}: the short way for releases whose claims were answered "run".
-- Their holders are ARGV[first] and on. It writes at once, so no holder may have another release in the call.
function ops.finish(op)
  local first, positions = op[3], op[4]
  local last = first + #positions - 1
  local freed = call("HDEL", base .. "running", unpack(ARGV, first, last))
  local leases = freed < #positions and store.query("ZMSCORE", "leases", unpack(ARGV, first, last))
  for i = 1, #positions do
    results[positions[i]] = (not leases or leases[i]) and "done" or "lost"
    store.score("leases", ARGV[first + i - 1], false)
  end
  if freed > 0 then tickets.free(lanes.get(op[2]), "running", freed) end
  return results[positions[1]]
end

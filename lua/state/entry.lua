-- Entries: a parked job is the MessagePack array
--   [kind, parked at, recoveries, job id, queue, arguments' start, arguments' length, payload]
-- of which Lua reads the first five. Kind 1 is a job.
local entries = {}

-- When it was parked, its recoveries, job id and queue; nothing if it cannot be decoded.
function entries.header(entry)
  if entry:byte() ~= 0x98 then return nil end
  local ok, _, kind, parked_at, recoveries, id, queue = pcall(cmsgpack.unpack_limit, entry, 5, 1)
  if ok and kind == 1 and type(parked_at) == "number" and type(recoveries) == "number"
    and type(id) == "string" and type(queue) == "string" then
    return parked_at, recoveries, id, queue
  end
end

function entries.with(entry, parked_at, recoveries)
  local rest = cmsgpack.unpack_limit(entry, 3, 1)
  return "\152" .. pack(1, parked_at, recoveries) .. entry:sub(rest + 1)
end

-- Entries: a parked job is the MessagePack array
--   [kind, parked at, recoveries, job id, queue, arguments' start, arguments' length, payload]
-- of which Lua reads the first five. Kind 1 is a job.

-- {parked_at, recoveries, job_id, queue}, or nil if the entry cannot be decoded.
local function header(entry)
  if entry:byte() ~= 0x98 then return nil end
  local ok, _, kind, parked_at, recoveries, job_id, queue = pcall(cmsgpack.unpack_limit, entry, 5, 1)
  if ok and kind == 1 and type(parked_at) == "number" and type(recoveries) == "number"
    and type(job_id) == "string" and type(queue) == "string" then
    return { parked_at = parked_at, recoveries = recoveries, job_id = job_id, queue = queue }
  end
end

local function with(entry, parked_at, recoveries)
  local rest = cmsgpack.unpack_limit(entry, 3, 1)
  return "\152" .. cmsgpack.pack(1, parked_at, recoveries) .. entry:sub(rest + 1)
end

return { header = header, with = with }

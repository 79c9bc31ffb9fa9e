-- Entries. A job is stored as the MessagePack array
--   [1, arrival, recoveries, job id, queue, arguments' start, arguments' length, payload]
-- of which Lua reads the first five. The 1 is the kind of entry, and means a job. What the job asks for, if anything,
-- follows the array: a map of its `priority`, `cost`, `slots`, unique `name` and `back_offs`, and then the byte MARK.
local MARK = 0xC1
local NOTHING = {}

-- cmsgpack cannot read the payload, which is binary, so its size is read here.
local function read_asks(entry)
  local before = cmsgpack.unpack_limit(entry, 7, 1)
  local width = ({ [0xC4] = 1, [0xC5] = 2, [0xC6] = 4 })[entry:byte(before + 1)]
  return (cmsgpack.unpack(entry:sub(before + 2 + width + struct.unpack(">I" .. width, entry, before + 2), -2)))
end

-- The table is not to be changed.
local function asks(entry)
  if entry:byte(-1) ~= MARK then return NOTHING end
  local ok, found = pcall(read_asks, entry) -- a payload may end in that byte too
  return ok and type(found) == "table" and found or NOTHING
end

-- The job in an entry, with the fields of `backlog.record`; nil if it cannot be decoded.
local function job(entry)
  local ok, _, kind, arrived, recoveries, id, queue = pcall(cmsgpack.unpack_limit, entry, 5, 1)
  if not (ok and entry:byte() == 0x98 and kind == 1 and type(arrived) == "number" and type(recoveries) == "number"
    and type(id) == "string" and type(queue) == "string") then return nil end
  local asked = asks(entry)
  return {
    id = id, queue = queue, arrived = arrived, recoveries = recoveries > 0 and recoveries or nil,
    priority = asked.priority, cost = asked.cost, slots = asked.slots, unique = asked.name, back_offs = asked.back_offs,
  }
end

return { asks = asks, job = job }

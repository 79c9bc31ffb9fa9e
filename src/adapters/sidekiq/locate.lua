-- One step of a sweep: reads entries towards the queue's fetch end until it has read enough bytes.
-- KEYS: the queue, the text of the last job put at its front.
-- ARGV: the most entries in a sweep, the bytes in a step, how many entries are still to be read, and, if
--   no entry may be missed, how long the queue was at the last step.
-- Returns the time in seconds, the queue's length, how many entries are left, the bytes read, and for
--   each entry its id ("" if unsure) and what may be its `enqueued_at`.
-- luacheck: read globals redis KEYS ARGV
local queue, last_at_front = unpack(KEYS)
local most, step_bytes = tonumber(ARGV[1]), tonumber(ARGV[2])
local unread, earlier_length = tonumber(ARGV[3]), tonumber(ARGV[4])

-- Entries are searched and not decoded, which would take far longer, so a name in a job's arguments
-- is found too. An entry with more matches than this is given the time 0, which proves nothing gone.
local MOST_TIMES = 8

local function id_in(entry)
  local _, before = entry:find('"jid":', 1, true)
  if not before or entry:find('"jid":', before, true) then return "" end
  return entry:sub(before + 1, before + 100):match('^"([%w_-]+)"') or ""
end

local function times_in(entry)
  local times, from = {}, 1
  for _ = 0, MOST_TIMES do
    local _, before = entry:find('"enqueued_at"', from, true)
    if not before then return times end
    times[#times + 1] = entry:sub(before + 1, before + 50):match("^%s*:%s*([%d.eE+-]+)")
    from = before
  end
  -- The gate writes a copy's stamp last.
  return { "0", entry:sub(-100):match('"enqueued_at":([%d.]+),"jobgate"') }
end

-- A fetch moves entries nearer to the fetch end, where they are still to be read. Only a push at
-- that end moves them away, by no more than the queue has grown.
local length = redis.call("LLEN", queue)
local grown = math.max(0, length - (earlier_length or length))

-- The jobs at the front are small, and out of turn. The last step reads them together with the job
-- behind them, so whatever a sweep has missed is newer than something that it has read.
local last = redis.call("GET", last_at_front)
local index = last and redis.call("LPOS", queue, last, "RANK", -1, "MAXLEN", most)
local at_front = index and length - index or 0

local depth = math.min(math.max(unread + grown, at_front + 1), length, most)
local entries, bytes = {}, 0
while depth > 0 and (bytes < step_bytes or depth <= at_front) do
  local entry = redis.call("LINDEX", queue, -depth)
  entries[#entries + 1] = { id_in(entry), times_in(entry) }
  bytes, depth = bytes + #entry, depth - 1
end
return { redis.call("TIME")[1], length, depth, bytes, entries }

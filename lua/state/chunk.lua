-- Chunks: runs of a lane's entries, compressed and kept under keys in other slots. No script sees one.
--
-- An index is a sorted set of their records, "ID:JOBS:BYTES:OLDEST:NEWEST:ASKS". OLDEST is when the first
-- job was parked and NEWEST the latest of all. ASKS is 1 if a job may have a name. Jobs are numbered
-- through the index, and a chunk's score is the number after its last.

-- {record, id, jobs, oldest, newest, asks, from, to}, or nil if the record cannot be read.
local function parse(record, to)
  local id, jobs, oldest, newest, asks = record:match("^(%x+):(%d+):%d+:(%d+):(%d+):([01])$")
  return id and {
    record = record, id = id, jobs = tonumber(jobs), oldest = tonumber(oldest), newest = tonumber(newest),
    asks = asks == "1", from = to - jobs, to = to,
  }
end

-- The stored chunk that holds the job with this number, or nil.
local function holding(index, number)
  local found = redis.call("ZRANGE", index, string.format("(%d", number), "+inf", "BYSCORE", "LIMIT", 0, 1,
    "WITHSCORES")
  local chunk = found[1] and parse(found[1], tonumber(found[2]))
  return chunk and chunk.from <= number and chunk or nil
end

-- The numbers of an index's first job, and after its last.
local function extent(index)
  local first = redis.call("ZRANGE", index, 0, 0, "WITHSCORES")
  if not first[1] then return 0, 0 end
  local to = tonumber(redis.call("ZRANGE", index, -1, -1, "WITHSCORES")[2])
  return (parse(first[1], tonumber(first[2])) or { from = to }).from, to
end

return { parse = parse, holding = holding, extent = extent }

-- Reading what the older formats stored. Whatever is converted is taken out in the same step, so a stage is over when
-- its key is gone, and no cursor has to outlive a failover.
--
-- What Lua cannot work out, a step asks its caller for. It then writes nothing, and is sent again with the answers:
--   the reply's                                      the request's
--   rules    {limit's id, old rule, defer mapping}   versions     by id, the rule as a process would declare it
--   entries  {holder, worker, entry}                 identities   by holder, the identity of its job
--   chunk    the record of a chunk                   chunk        that record. The further arguments are its entries
-- The reply also says when the group is `done`, and how many records were `unreadable`.
local store = require("redis.store")

-- A step converts about this many jobs. So many bytes of an entry count as one more.
local STEP, BYTES_PER_JOB = 48, 8192

local reply, progress, spent = { unreadable = 0 }, {}, 0

local function key(name)
  return store.base .. "old:" .. name
end

local function exists(name)
  return redis.call("EXISTS", key(name)) == 1
end

local function want(list, item)
  reply[list] = reply[list] or {}
  table.insert(reply[list], item)
end

local function spend(jobs, entry)
  spent = spent + jobs + #(entry or "") / BYTES_PER_JOB
end

local function has_time()
  return spent < STEP
end

local function get(name, field)
  return store.get("old:" .. name, field) or nil
end

local function take(name, field)
  local stored = get(name, field)
  if stored then store.put("old:" .. name, field, false) end
  return stored
end

-- The map or the array in a stored value, or nil.
local function decode(stored)
  if not stored then return nil end
  local readable, record = pcall(cmsgpack.unpack, stored)
  if readable and type(record) == "table" then return record end
  reply.unreadable = reply.unreadable + 1
end

local function score(name, member)
  return tonumber(redis.call("ZSCORE", key(name), member))
end

-- Calls `visit` with the fields of a page of a hash, for as long as the step has time. It is to take them.
local function scan(name, count, visit)
  local cursor, page = unpack(redis.call("HSCAN", key(name), progress.cursor or "0", "COUNT", count))
  for i = 1, #page, 2 do
    if not has_time() then return end
    visit(page[i], page[i + 1])
  end
  progress.cursor = cursor
end

return {
  STEP = STEP, reply = reply, progress = progress, key = key, exists = exists, want = want, spend = spend,
  has_time = has_time, get = get, take = take, decode = decode, score = score, scan = scan,
}

-- The request, and buffered access to the group's hashes and sorted sets: a call's many small
-- writes reach Redis as a few commands, and only once the call has got to its end.
--
-- KEYS[1]  the group's `semaphores` hash. Every other key of the group is named after it.
-- KEYS[2]  a key in the same slot that never exists. While the slot migrates, it makes Redis
--          answer TRYAGAIN before the script starts, instead of failing it halfway.
-- ARGV[1]  the request, a MessagePack map. Further arguments are entries.
local call, pack, decode = redis.call, cmsgpack.pack, cmsgpack.unpack
local request = decode(ARGV[1])
local base = KEYS[1]:sub(1, -#"semaphores" - 1)

-- A whole number as text. Left to itself, Lua prints it as a float, which is slower.
local function digits(number)
  return string.format("%d", number)
end

local store = {}
local known, written, scored = {}, {}, {}

local function section(of, name)
  local found = of[name]
  if not found then
    found = {}
    of[name] = found
  end
  return found
end

-- Reads several fields of a hash with one command, for `store.get` to find.
function store.prefetch(name, fields)
  if #fields == 0 then return end
  local cache, values = section(known, name), call("HMGET", base .. name, unpack(fields))
  for i = 1, #fields do
    if cache[fields[i]] == nil then cache[fields[i]] = values[i] end
  end
end

-- A field's value, or false.
function store.get(name, field)
  local cache = known[name] or section(known, name)
  local value = cache[field]
  if value == nil then
    value = call("HGET", base .. name, field)
    cache[field] = value
  end
  return value
end

-- Sets a field of a hash; false deletes it.
function store.put(name, field, value)
  local cache = known[name] or section(known, name)
  if cache[field] ~= value then
    local changes = written[name] or section(written, name)
    cache[field], changes[field] = value, value
  end
end

-- Sets a member's score in a sorted set; false removes it.
function store.score(name, member, score)
  (scored[name] or section(scored, name))[member] = score
end

-- `unpack` fails at 8,000 values.
local function in_chunks(command, name, values, count)
  for first = 1, count, 2000 do
    call(command, base .. name, unpack(values, first, math.min(first + 1999, count)))
  end
end

local function write(name, changes, set, delete, field_at, value_at)
  local sets, deletes, s, d = {}, {}, 0, 0
  for field, value in pairs(changes) do
    if value then
      sets[s + field_at], sets[s + value_at] = field, value
      s = s + 2
    else
      d = d + 1
      deletes[d] = field
    end
  end
  in_chunks(set, name, sets, s)
  in_chunks(delete, name, deletes, d)
end

-- Runs a command on a sorted set, after the changes that this call has made to it.
function store.query(command, name, ...)
  if scored[name] then
    write(name, scored[name], "ZADD", "ZREM", 2, 1)
    scored[name] = nil
  end
  return call(command, base .. name, ...)
end

-- The lowest score of a sorted set, or nil.
function store.lowest(name)
  return tonumber(store.query("ZRANGE", name, 0, 0, "WITHSCORES")[2])
end

function store.flush()
  for name, changes in pairs(written) do write(name, changes, "HSET", "HDEL", 1, 2) end
  for name, changes in pairs(scored) do write(name, changes, "ZADD", "ZREM", 2, 1) end
  written, scored = {}, {}
end

-- The earlier of two times, either of which may be missing.
local function earlier(a, b)
  if a and b then return a < b and a or b end
  return a or b
end

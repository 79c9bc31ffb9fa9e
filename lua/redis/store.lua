-- The only way to write to a group. A call reads and decides in memory, and its writes wait here until
-- `commit`. So a call that fails before then has changed nothing, and many small writes become a few commands.
--
-- KEYS[1]  the group's hash `semaphores`. Its other keys are named after that one.
-- KEYS[2]  a key in the same slot that never exists. While the slot migrates, it makes Redis answer
--          TRYAGAIN before the script starts, instead of failing it halfway.
local unfinished = require("redis.unfinished")

local FORMAT = "3"
-- `unpack` fails at 8,000 values.
local LONGEST_COMMAND = 4000

local call = redis.call
local base = KEYS[1]:sub(1, -#"semaphores" - 1)
-- By the name of a hash or a sorted set: the fields that were read, the fields changed, the scores changed.
local known, changed, scores = {}, {}, {}
local other_writes = {}

-- Reads several fields of a hash with one command, for `get` to find. Returns their stored values.
local function prefetch(name, fields)
  local cache, values = known[name] or {}, call("HMGET", base .. name, unpack(fields))
  for i = 1, #fields do
    if cache[fields[i]] == nil then cache[fields[i]] = values[i] end
  end
  known[name] = cache
  return values
end

-- A field's value, or false.
local function get(name, field)
  local cache = known[name]
  if not cache or cache[field] == nil then return prefetch(name, { field })[1] end
  return cache[field]
end

-- Sets a field of a hash; false deletes it.
local function put(name, field, value)
  local cache = known[name] or {}
  if cache[field] == value then return end
  local changes = changed[name] or {}
  cache[field], changes[field], known[name], changed[name] = value, value, cache, changes
end

-- Sets a member's score in a sorted set; false removes it.
local function score(name, member, value)
  local changes = scores[name] or {}
  changes[member], scores[name] = value, changes
end

-- Any other write, as a command and its arguments. These keep their order.
local function write(command)
  other_writes[#other_writes + 1] = command
end

-- Reads what every call needs, and these `fields` of `semaphores`. Returns an error reply if the call cannot go on.
local function begin(fields, may_write)
  local stored = prefetch("semaphores", { "format", "unfinished", "due", "group", "rules", "g", unpack(fields) })
  if stored[1] and stored[1] ~= FORMAT then return redis.error_reply("JOBGATE_FORMAT " .. stored[1]) end
  if not (stored[2] and may_write) then return nil end
  known.semaphores = nil
  return unfinished.resume(stored[2]) or begin(fields, may_write)
end

local function add_commands(commands, name, changes, set_verb, delete_verb)
  local key, set, delete = base .. name, nil, nil
  for field, value in pairs(changes) do
    if value then
      -- A whole number goes as text. Left to itself, Redis prints it as a float, which is slower.
      if set_verb == "ZADD" then field, value = string.format("%d", value), field end
      local length = set and #set or LONGEST_COMMAND
      if length < LONGEST_COMMAND then
        set[length + 1], set[length + 2] = field, value
      else
        set = { set_verb, key, field, value }
        commands[#commands + 1] = set
      end
    elseif delete and #delete < LONGEST_COMMAND then
      delete[#delete + 1] = field
    else
      delete = { delete_verb, key, field }
      other_writes[#other_writes + 1] = delete
    end
  end
end

-- Makes the writes. Returns an error reply if one fails; `redis.unfinished` says what happens then.
local function commit()
  local commands = {}
  put("semaphores", "format", FORMAT)
  add_commands(commands, "semaphores", changed.semaphores, "HSET", "HDEL")
  changed.semaphores = nil
  for name, changes in pairs(changed) do add_commands(commands, name, changes, "HSET", "HDEL") end
  for name, changes in pairs(scores) do add_commands(commands, name, changes, "ZADD", "ZREM") end
  for i = 1, #other_writes do commands[#commands + 1] = other_writes[i] end
  for i = 1, #commands do
    local result = redis.pcall(unpack(commands[i]))
    if type(result) == "table" and result.err then return unfinished.keep(commands, i, result.err) end
  end
end

return {
  base = base, scores = scores, begin = begin, prefetch = prefetch, get = get, put = put, score = score,
  write = write, commit = commit,
}

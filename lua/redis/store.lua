-- The only way to write to a group. A call reads and decides in memory, and its writes wait here until
-- `commit`. So a call that fails before then has changed nothing, and many small writes become a few commands.
--
-- KEYS[1]  the group's hash `semaphores`. Its other keys are named after that one.
-- KEYS[2]  a key in the same slot that never exists. While the slot migrates, it makes Redis answer
--          TRYAGAIN before the script starts, instead of failing it halfway.
local commands = require("redis.commands")
local tables = require("redis.tables")
local unfinished = require("redis.unfinished")

local FORMAT = "3"
-- A value of over 64 bytes also makes Redis keep the hash as a table, in which it finds a field much sooner.
local ABOUT = "This hash has the limits and lanes of a jobgate group. Change them only through jobgate."

local base = KEYS[1]:sub(1, -#"semaphores" - 1)
-- By the name of a hash or a sorted set: the fields as they are stored, the fields changed, and the scores changed.
local known, changed, scores = {}, { semaphores = tables.map(), jobs = nil, entries = nil }, {}
local other_writes = {}

-- Reads several fields of a hash with one command, for `get` to find. Returns their stored values.
local function prefetch(name, fields)
  local stored, values = known[name] or tables.map(), redis.call("HMGET", base .. name, unpack(fields))
  for i = 1, #fields do stored[fields[i]] = values[i] end
  known[name] = stored
  return values
end

-- A field's value, or false.
local function get(name, field)
  local changes, stored = changed[name], known[name]
  local value = changes and changes[field]
  if value == nil then value = stored and stored[field] end
  if value == nil then return prefetch(name, { field })[1] end
  return value
end

-- Sets a field of a hash; false deletes it.
local function put(name, field, value)
  local changes = changed[name]
  if changes then changes[field] = value else changed[name] = { [field] = value } end
end

-- Sets a member's score in a sorted set; false removes it.
local function score(name, member, value)
  local changes = scores[name]
  if changes then changes[member] = value else scores[name] = { [member] = value } end
end

-- Any other write, as a command and its arguments. These keep their order.
local function write(command)
  other_writes[#other_writes + 1] = command
end

-- Reads what every call needs, and the given fields of `semaphores`. Returns an error reply if the call cannot go on.
local function begin(may_write, ...)
  local stored = prefetch("semaphores", { "format", "due", "group", "rules", "g", ... })
  local format, due = stored[1], stored[2]
  if format and format ~= FORMAT then return redis.error_reply("JOBGATE_FORMAT " .. format) end
  -- A call that has left writes unfinished has also made the group due at once.
  local kept = may_write and (due or "0") == "0" and get("semaphores", "unfinished")
  if not kept then return nil end
  known.semaphores = nil
  return unfinished.resume(kept) or begin(may_write, ...)
end

-- Makes the writes. Returns an error reply if one fails; `redis.commands` says what happens then.
local function commit()
  local own = changed.semaphores
  if get("semaphores", "format") ~= FORMAT then own.format, own.about = FORMAT, ABOUT end
  commands.change(KEYS[1], own, known.semaphores, "HSET", "HDEL")
  for name, changes in next, changed do
    if changes ~= own then commands.change(base .. name, changes, known[name], "HSET", "HDEL") end
  end
  for name, changes in next, scores do commands.change(base .. name, changes, nil, "ZADD", "ZREM") end
  for i = 1, #other_writes do commands.run(unpack(other_writes[i])) end
  return commands.failure()
end

return {
  base = base, scores = scores, begin = begin, prefetch = prefetch, get = get, put = put, score = score,
  write = write, commit = commit,
}

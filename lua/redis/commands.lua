-- Runs the commands that write. One may fail, as when an ACL lacks a command or a key has the wrong type. Redis does
-- not roll back, so that command and those after it are kept in the field `unfinished`, for the next call to make.
--
-- The first write of every call is an HSET on `semaphores`. If that fails, nothing has changed. If a later one fails,
-- that same command is known to work, and it is all that keeping the rest needs.
local tables = require("redis.tables")

-- `unpack` fails at 8,000 values.
local LONGEST_COMMAND = 4000

-- Every command takes its arguments from these two, which saves making and growing lists.
local to_set, to_delete = tables.list(), tables.list()
local has_written, rest, cause = false, nil, nil

local function run(...)
  if not rest then
    local result = redis.pcall(...)
    cause = type(result) == "table" and result.err
    if not cause then
      has_written = true
      return
    end
  end
  rest = rest or {}
  rest[#rest + 1] = { ... }
end

local function run_in_parts(verb, key, arguments, count)
  for done = 0, count - 1, LONGEST_COMMAND do
    run(verb, key, unpack(arguments, done + 1, count - done > LONGEST_COMMAND and done + LONGEST_COMMAND or count))
  end
end

-- Makes the `changes` to a hash or a sorted set, but for those that leave a field as it is `stored`.
local function change(key, changes, stored, set_verb, delete_verb)
  local sets, deletes = 0, 0
  for field, value in next, changes do
    local is_changed = not stored or stored[field] ~= value
    if is_changed and value then
      -- A whole number goes as text. Left to itself, Redis prints it as a float, which is slower.
      if set_verb == "ZADD" then field, value = string.format("%d", value), field end
      to_set[sets + 1], to_set[sets + 2], sets = field, value, sets + 2
    elseif is_changed then
      to_delete[deletes + 1], deletes = field, deletes + 1
    end
  end
  if sets > 0 then run_in_parts(set_verb, key, to_set, sets) end
  if deletes > 0 then run_in_parts(delete_verb, key, to_delete, deletes) end
end

-- If a command has failed, keeps what remains and returns the error reply.
local function failure()
  if not rest then return nil end
  if has_written then redis.call("HSET", KEYS[1], "unfinished", cmsgpack.pack(rest), "due", "0") end
  return redis.error_reply("ERR jobgate cannot run " .. rest[1][1] .. ", and will try again: " .. cause)
end

return { run = run, change = change, failure = failure }

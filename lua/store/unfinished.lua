-- A commit that fails halfway, as when an ACL lacks a command or a key has the wrong type. Redis
-- does not roll back, so the writes that remain are kept in the field `unfinished`, and the next
-- call makes them before it reads anything else.
--
-- The first write of every commit is an HSET on `semaphores`. If that fails, nothing has changed.
-- If a later one fails, that same command is known to work, and it is all that `keep` needs.
local now = require("store.clock").now

-- Meanwhile the group claims this format, which shuts out releases that do not know the field.
local SHUT = "999"

local function record(commands, format)
  return cmsgpack.pack({ commands = commands, format = format })
end

-- Keeps `commands` from the position that `failed` on. Returns the error reply.
local function keep(commands, failed, verb, cause, format)
  if failed > 1 then
    local rest = {}
    for i = failed, #commands do rest[i - failed + 1] = commands[i] end
    redis.call("HSET", KEYS[1], "unfinished", record(rest, format), "format", SHUT, "due", string.format("%d", now))
  end
  return redis.error_reply("ERR jobgate cannot run " .. verb .. ", and will try again: " .. cause)
end

-- Makes the writes that were kept. Returns an error reply if the cause is still there.
local function resume(stored)
  local unfinished = cmsgpack.unpack(stored)
  local commands = unfinished.commands
  table.insert(commands, 1, { "HSET", KEYS[1], "format", SHUT })
  local last = #commands
  for i = 1, last + 1 do
    -- The closing write records that none remains, so that the HDEL below may fail too.
    local command = commands[i]
      or { "HSET", KEYS[1], "format", unfinished.format, "unfinished", record({}, unfinished.format) }
    local result = redis.pcall(unpack(command))
    if type(result) == "table" and result.err then
      return keep(commands, i, command[1], result.err, unfinished.format)
    end
  end
  redis.call("HDEL", KEYS[1], "unfinished")
end

return { keep = keep, resume = resume }

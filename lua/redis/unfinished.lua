-- A commit that fails halfway, as when an ACL lacks a command or a key has the wrong type. Redis does not
-- roll back, so the writes that remain are kept in the field `unfinished`, and the next call makes them first.
--
-- The first write of every commit is an HSET on `semaphores`. If that fails, nothing has changed. If a later
-- one fails, that same command is known to work, and it is all that `keep` needs.

-- Keeps these commands, the first of which has failed, if the commit `has_begun`. Returns the error reply.
local function keep(commands, has_begun, cause)
  if has_begun then redis.call("HSET", KEYS[1], "unfinished", cmsgpack.pack(commands), "due", "0") end
  return redis.error_reply("ERR jobgate cannot run " .. commands[1][1] .. ", and will try again: " .. cause)
end

-- Makes the writes that were kept. Returns an error reply if the cause is still there.
local function resume(stored)
  local commands = cmsgpack.unpack(stored)
  table.insert(commands, 1, { "HSET", KEYS[1], "due", "0" })
  table.insert(commands, { "HDEL", KEYS[1], "unfinished" })
  for i, command in ipairs(commands) do
    local result = redis.pcall(unpack(command))
    if type(result) == "table" and result.err then
      local rest = {}
      for position = i, math.max(i, #commands - 1) do rest[#rest + 1] = commands[position] end
      return keep(rest, i > 1, result.err)
    end
  end
end

return { keep = keep, resume = resume }

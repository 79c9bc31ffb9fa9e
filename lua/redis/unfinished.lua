-- The writes that `redis.commands` has kept from a call that failed halfway.
local commands = require("redis.commands")

-- Makes them. Returns an error reply if the cause is still there.
local function resume(stored)
  commands.run("HSET", KEYS[1], "due", "0")
  for _, command in ipairs(cmsgpack.unpack(stored)) do commands.run(unpack(command)) end
  local failure = commands.failure()
  if failure then return failure end
  commands.run("HDEL", KEYS[1], "unfinished")
  return commands.failure()
end

return { resume = resume }

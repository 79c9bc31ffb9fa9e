-- The first step in a group: it shuts older processes out, and moves their keys out of the new format's way.
local now = require("redis.clock").now
local store = require("redis.store")

-- The group's `format` until its last step. Older releases take it for a newer one, and this release for an older.
local CONVERTING = "2.5"

-- Each of these gets "old:" before its name. A lane's lists, the chunks and `changes` stay where they are.
local KEYS_BY_TYPE = {
  hash = { "semaphores", "tickets", "entries", "running", "keepers", "names", "newest" },
  zset = {
    "ready", "aside", "voids", "strays", "leases", "unproven", "keys", "waits", "timers", "asking", "wake", "moves",
    "ring:g",
  },
}

local call, base = redis.call, store.base

-- Makes the writes that remain from an older call that failed halfway. Returns an error reply if one fails again.
local function finish_writes()
  local readable, unfinished = pcall(cmsgpack.unpack, redis.pcall("HGET", KEYS[1], "unfinished"))
  local commands = readable and type(unfinished) == "table" and unfinished.commands or {}
  while commands[1] do
    local result = redis.pcall(unpack(commands[1]))
    if type(result) == "table" and result.err then
      call("HSET", KEYS[1], "unfinished", cmsgpack.pack(unfinished))
      return redis.error_reply("ERR jobgate cannot run " .. commands[1][1] .. ", and will try again: " .. result.err)
    end
    table.remove(commands, 1)
  end
end

-- `format` is what the group has, or the error of reading it. Returns a reply as `convert.stages` does.
local function close(format)
  if format == "3" then return cmsgpack.pack({ done = true }) end
  -- Format 2 claims to be 999 while it has writes to finish.
  if format ~= "999" and (tonumber(format) or 0) > 3 then return redis.error_reply("JOBGATE_FORMAT " .. format) end
  local refusal, unreadable = finish_writes(), 0
  if refusal then return refusal end
  for expected, names in pairs(KEYS_BY_TYPE) do
    for _, name in ipairs(names) do
      local found = call("TYPE", base .. name).ok
      if found == expected then
        call("RENAME", base .. name, base .. "old:" .. name)
      elseif found ~= "none" then
        call("RENAME", base .. name, string.format("%sdamaged:%d:%s", base, now, name))
        unreadable = unreadable + 1
      end
    end
  end
  call("HSET", KEYS[1], "format", CONVERTING)
  return cmsgpack.pack({ unreadable = unreadable })
end

return { CONVERTING = CONVERTING, KEYS_BY_TYPE = KEYS_BY_TYPE, close = close }

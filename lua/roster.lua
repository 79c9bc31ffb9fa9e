-- The roster of live processes that declare rules. Processes with the same rules share a rule set,
-- which is named by a digest of them.
--
-- KEYS[1]  the registry. Its field `declarers` is the roster's summary, as JSON:
--            edition   a number that grows whenever a process comes or goes
--            sets      for each live rule set, the one process that acts for it
--            upsets    a number that changes when rules must be chosen again and no leaver has done it
-- KEYS[2]  a sorted set of "SET SESSION", by when each counts as dead
-- ARGV     the action, the caller's rule set and session, and for how many milliseconds this holds
--
--   stay      the caller is alive
--   return    the same after a silence, which may have been an outage that kept the others away too
--   upset     the same as stay, from a process that has seen a group lose writes, perhaps a choice of rules
--   leave     it has no more say. If it is not `gone` in time, that is an upset
--   gone      it has handed its groups over to the rules that remain
--
-- Returns {1 if the caller was not on the roster, milliseconds until someone may be dead, the summary}.
-- The action `list` changes nothing, and returns the live processes.
local now = require("redis.clock").now

local call, registry, processes = redis.call, KEYS[1], KEYS[2]
local action, set, session, ends = ARGV[1], ARGV[2], ARGV[3], now + ARGV[4]
local member, leaver = set .. " " .. session, "- " .. set .. " " .. session

local stored = call("HGET", registry, "declarers")
if action == "list" then return call("ZRANGE", processes, now, "+inf", "BYSCORE") end

local first = redis.pcall("ZRANGE", processes, 0, 0, "WITHSCORES")
if first.err then
  if not first.err:find("WRONGTYPE") then return first end
  call("RENAME", processes, string.format("%s:damaged:%d", processes, now))
  first = {}
end

local readable, summary = pcall(cjson.decode, stored)
if not (readable and type(summary) == "table" and summary.sets) then
  stored, summary = nil, { edition = 0, sets = {}, upsets = now }
end
-- If the sorted set has been lost, the rule sets keep their say until their processes have had time to come back.
for its_set, name in pairs(first[1] and {} or summary.sets) do
  call("ZADD", processes, ends, its_set .. " " .. name)
end
local next_death, joined, died = tonumber(first[2]) or ends, 0, {}

if action == "return" then
  for _, other in ipairs(call("ZRANGE", processes, "-inf", ends, "BYSCORE")) do call("ZADD", processes, ends, other) end
end
if action == "leave" then
  call("ZREM", processes, member)
  call("ZADD", processes, ends, leaver)
elseif action == "gone" then
  call("ZREM", processes, leaver)
else
  joined = call("ZADD", processes, ends, member)
end
if next_death <= now then
  died = call("ZRANGE", processes, "-inf", now, "BYSCORE")
  for _, dead in ipairs(died) do call("ZREM", processes, dead) end
end

local upset = action == "upset"

if not stored or upset or joined == 1 or died[1] or action == "leave" then
  local sets = {}
  for _, live in ipairs(call("ZRANGE", processes, 0, -1)) do
    local its_set, name = live:match("^(%x+) (.*)")
    if its_set and not (sets[its_set] and sets[its_set] < name) then sets[its_set] = name end
  end
  for _, dead in ipairs(died) do upset = upset or not sets[dead:match("^%S*")] end
  summary.sets, summary.edition = sets, math.max(summary.edition + 1, now)
  if upset then summary.upsets = summary.edition end
  stored = cjson.encode(summary)
  call("HSET", registry, "declarers", stored)
end
return { joined, math.max(0, next_death - now), stored }

-- Changes the registry: one hash that names every group, each worker's group, and the workers that processes
-- without a rule must bring to the gate.
--
--   format, version   the storage format, and a number that grows whenever a field below changes
--   born              the first version, by which a registry that was wiped and written again is known
--   pass              when a resume loop last made a pass
--   declarers         see `roster.lua`
--   converting        there until every group has been converted
--   queue:RUNNER      which Redis has that runner's queue. See `src/protocol/fleet/queue.rs`
--   g:GROUP           a group
--   w:WORKER          that worker's group
--   m:WORKER          the rule set that last moved it to another group
--   o:WORKER<tab>GROUP   a group that it was in before, and that still has some of its jobs
--   f:WORKER          "+VERSION" while it is flagged, and "-TIME" since it last was
--
-- KEYS[2] is the log of recent changes, so that a process need not read the whole registry after each. It is a
-- sorted set, by version, of the JSON array [the version before, the version, [[field, value]...]], where a value
-- of null is a deletion. A reader that finds a gap reads the whole.
--
-- ARGV[1] is the action. Returns Redis's time.
local now = require("redis.clock").now

local FORMAT = "3"
local LOG_ENTRIES, LOG_ENTRY_FIELDS = 1000, 100

local call, registry, action = redis.call, KEYS[1], ARGV[1]
local format, before, converting = unpack(call("HMGET", registry, "format", "version", "converting"))
if converting or format and format ~= FORMAT then
  return redis.error_reply("JOBGATE_FORMAT " .. (converting or format))
end
local version, changes = math.max((tonumber(before) or 0) + 1, now), {}

-- Sets a field; nil deletes it.
local function set(field, value)
  if value then call("HSET", registry, field, value) else call("HDEL", registry, field) end
  changes[#changes + 1] = { field, value or cjson.null }
end

local function enter(worker, group)
  set("w:" .. worker, group)
  set("g:" .. group, "")
end

local ACTIONS = {}

function ACTIONS.time() end

-- Pairs of worker and group. A worker that is in a group already stays there.
function ACTIONS.enter()
  for i = 2, #ARGV, 2 do
    if call("HEXISTS", registry, "w:" .. ARGV[i]) == 0 then enter(ARGV[i], ARGV[i + 1]) end
  end
end

function ACTIONS.move(worker, from, to, rule_set)
  if call("HGET", registry, "w:" .. worker) ~= from then return end
  enter(worker, to)
  set("m:" .. worker, rule_set)
  set("o:" .. worker .. "\t" .. from, "")
  set("o:" .. worker .. "\t" .. to, nil)
end

function ACTIONS.drained(worker, group)
  set("o:" .. worker .. "\t" .. group, nil)
end

function ACTIONS.flag()
  for i = 2, #ARGV do set("f:" .. ARGV[i], "+" .. version) end
end

-- Only if the worker has not been flagged again since the caller looked.
function ACTIONS.unflag(worker, since)
  if call("HGET", registry, "f:" .. worker) == "+" .. since then set("f:" .. worker, "-" .. now) end
end

function ACTIONS.forget(worker)
  for _, kind in ipairs({ "w:", "m:", "f:" }) do set(kind .. worker, nil) end
end

function ACTIONS.pass()
  call("HSET", registry, "pass", now, "format", FORMAT)
end

ACTIONS[action](unpack(ARGV, 2, math.min(#ARGV, 5)))
if changes[1] then
  call("HSET", registry, "format", FORMAT, "version", version)
  if not before then call("HSET", registry, "born", version) end
  local entry = #changes <= LOG_ENTRY_FIELDS and cjson.encode({ tonumber(before) or 0, version, changes })
  -- The log only saves work, so a key of the wrong type stops nothing.
  if entry and redis.pcall("ZADD", KEYS[2], version, entry) == 1 and call("ZCARD", KEYS[2]) > LOG_ENTRIES then
    call("ZPOPMIN", KEYS[2])
  end
end
return now

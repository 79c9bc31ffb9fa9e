-- Changes the registry: one hash that names every group, each worker's group, and the workers
-- that processes without a rule must bring to the gate.
--
--   format, version  the storage format, and a number that changes with every field below
--   born             the first version, by which a registry that was wiped and written again is known
--   pass             when a resume loop last made a pass
--   own_pass         the same, leaving out the first release. Where `pass` differs, that release made it
--   first_release_pass   the last pass of the first release that a later one has overwritten
--   declarers        see `roster.lua`
--   g:GROUP          a group
--   w:WORKER         that worker's group
--   f:WORKER         "+TIME" while it is flagged, "-TIME" since it last was
--
-- KEYS[2] is the log of recent changes, so that a process need not read the whole registry after each.
-- It is a sorted set, by version, of the JSON array [the version before, the version, [[field, value]...]],
-- where a value of null is a deletion. A reader that finds a gap reads the whole.
--
-- ARGV[1] is the action, and ARGV[2] the highest format that the caller has seen the fleet at, or 0.
-- Returns {Redis's time, the stored format or 0, ...}.
local now = require("store.clock").now

local NEWEST_FORMAT = 2
local LOG_ENTRIES, LOG_ENTRY_FIELDS = 1000, 100
local call, registry, action, seen = redis.call, KEYS[1], ARGV[1], tonumber(ARGV[2])

if action == "time" then return { tostring(now), "0" } end

local stored = call("HMGET", registry, "format", "version", "pass", "own_pass")
local stored_format = tonumber(stored[1]) or 0
if stored_format > NEWEST_FORMAT then return redis.error_reply("JOBGATE_FORMAT " .. stored[1]) end
local version = math.max((tonumber(stored[2]) or 0) + 1, now)

-- A registry that was lost gets its format back from the caller. Only the first release notes a pass
-- and no format. Any other fleet without a format is new.
local format = math.max(stored_format, seen)
if format == 0 then format = stored[3] and 1 or NEWEST_FORMAT end

local changes = {}

local function log()
  if #changes == 0 or #changes > LOG_ENTRY_FIELDS then return end
  changes[#changes + 1] = { "format", tostring(format) }
  local entry = cjson.encode({ tonumber(stored[2]) or 0, version, changes })
  -- The log only saves work, so a key of the wrong type stops nothing.
  if redis.pcall("ZADD", KEYS[2], version, entry) == 1 and call("ZCARD", KEYS[2]) > LOG_ENTRIES then
    call("ZPOPMIN", KEYS[2])
  end
end

local function reply(...)
  log()
  return { tostring(now), tostring(stored_format), ... }
end

local function set(field, value)
  call("HSET", registry, field, value, "format", format, "version", version)
  stored_format, changes[#changes + 1] = format, { field, tostring(value) }
  if not stored[2] then call("HSET", registry, "born", version) end
end

if action == "enter" then
  -- Pairs of worker and group. Returns the first worker that is in another group, and that group.
  for i = 3, #ARGV, 2 do
    local group = call("HGET", registry, "w:" .. ARGV[i])
    if group and group ~= ARGV[i + 1] then return reply(ARGV[i], group) end
  end
  for i = 3, #ARGV, 2 do
    if call("HEXISTS", registry, "w:" .. ARGV[i]) == 0 then
      set("w:" .. ARGV[i], ARGV[i + 1])
      set("g:" .. ARGV[i + 1], "")
    end
  end
elseif action == "flag" then
  for i = 3, #ARGV do set("f:" .. ARGV[i], "+" .. version) end
elseif action == "unflag" then
  -- Only if the worker has not been flagged again since the caller looked.
  if call("HGET", registry, "f:" .. ARGV[3]) == "+" .. ARGV[4] then set("f:" .. ARGV[3], "-" .. now) end
elseif action == "forget" then
  call("HDEL", registry, "w:" .. ARGV[3], "f:" .. ARGV[3])
  changes = { { "w:" .. ARGV[3], cjson.null }, { "f:" .. ARGV[3], cjson.null } }
  set("format", format)
elseif action == "pass" then
  if format ~= stored_format then set("format", format) end
  if stored[3] and stored[3] ~= stored[4] then call("HSET", registry, "first_release_pass", stored[3]) end
  call("HSET", registry, "pass", now, "own_pass", now)
elseif action == "upgrade" and stored_format ~= NEWEST_FORMAT then
  format = NEWEST_FORMAT
  set("format", format)
end
return reply()

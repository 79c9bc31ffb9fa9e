-- Changes the registry: one hash that names every group, each worker's group, and the workers
-- that processes without a rule must bring to the gate.
--
--   format, version  the storage format, and a number that changes with every field below
--   born             the first version, by which a registry that was wiped and written again is known
--   pass             when a resume loop last made a pass
--   g:GROUP          a group
--   w:WORKER         that worker's group
--   f:WORKER         "+TIME" while it is flagged, "-TIME" since it last was
--
-- ARGV[1] is the action. Returns {Redis's time, ...}.
local now = require("store.clock").now

local FORMAT = 1
local call, registry, action = redis.call, KEYS[1], ARGV[1]

if action == "pass" then call("HSET", registry, "pass", now) end
if action == "pass" or action == "time" then return { tostring(now) } end

local stored = call("HMGET", registry, "format", "version")
if (tonumber(stored[1]) or FORMAT) > FORMAT then return redis.error_reply("JOBGATE_FORMAT " .. stored[1]) end
local version = math.max((tonumber(stored[2]) or 0) + 1, now)

local function set(field, value)
  call("HSET", registry, field, value, "format", FORMAT, "version", version)
  if not stored[2] then call("HSET", registry, "born", version) end
end

if action == "enter" then
  -- Pairs of worker and group. Returns the first worker that is in another group, and that group.
  for i = 2, #ARGV, 2 do
    local group = call("HGET", registry, "w:" .. ARGV[i])
    if group and group ~= ARGV[i + 1] then return { tostring(now), ARGV[i], group } end
  end
  for i = 2, #ARGV, 2 do
    if call("HEXISTS", registry, "w:" .. ARGV[i]) == 0 then
      set("w:" .. ARGV[i], ARGV[i + 1])
      set("g:" .. ARGV[i + 1], "")
    end
  end
elseif action == "flag" then
  for i = 2, #ARGV do set("f:" .. ARGV[i], "+" .. version) end
elseif action == "unflag" then
  -- Only if the worker has not been flagged again since the caller looked.
  if call("HGET", registry, "f:" .. ARGV[2]) == "+" .. ARGV[3] then set("f:" .. ARGV[2], "-" .. now) end
elseif action == "forget" then
  call("HDEL", registry, "w:" .. ARGV[2], "f:" .. ARGV[2])
  set("format", FORMAT)
end
return { tostring(now) }

-- The registry's part. KEYS[1] is the registry, and KEYS[2] the roster, which only older processes have joined yet.
--
-- While the groups are converted the registry has the new `format`, which shuts older processes out, and the old one
-- in `converting`, which keeps newer processes waiting.
local now = require("redis.clock").now

-- A resume loop makes a pass every two seconds at least. It counts as running for this long after one.
local PASS_LASTS = 10000

local call, registry, roster = redis.call, KEYS[1], KEYS[2]

-- The older processes that can be seen, and whether there are traces of any that did not say goodbye. Format 1's
-- release has no roster, but its resume loops write `pass` without `own_pass`. With `any_loop`, all loops count.
local function older(any_loop)
  local pass, own_pass, earlier = unpack(call("HMGET", registry, "pass", "own_pass", "first_release_pass"))
  local last_pass = tonumber((any_loop or pass ~= own_pass) and pass or earlier)
  local is_roster = call("TYPE", roster).ok == "zset"
  local live = is_roster and call("ZRANGE", roster, now, "+inf", "BYSCORE") or {}
  return live, last_pass ~= nil and last_pass + PASS_LASTS > now, is_roster or last_pass ~= nil
end

-- Shuts the older processes out, unless the caller `waits` for those that are "live", or also for the "silent".
-- Returns nothing if the groups are now to be converted, and otherwise {the roster, 1 if a resume loop is running}.
local function begin(request)
  local format, pass, version = unpack(call("HMGET", registry, "format", "pass", "version"))
  format = tonumber(format) or pass and 1
  if format and format > 3 then return redis.error_reply("JOBGATE_FORMAT " .. format) end
  if not format or format == 3 then return nil end
  local live, has_loop, has_traces = older(request.any_loop)
  if request.waits and (live[1] or has_loop or request.waits == "silent" and has_traces) then
    return { live, has_loop and 1 or 0 }
  end
  call("HSET", registry, "format", 3, "converting", format, "version", math.max((tonumber(version) or 0) + 1, now))
end

-- Opens the fleet, once every group is converted.
local function finish()
  if call("HEXISTS", registry, "converting") == 0 then return nil end
  call("DEL", roster, registry .. ":notice:gauges", registry .. ":notice:backlogs")
  call("HDEL", registry, "converting", "declarers", "fleet", "pass", "own_pass", "first_release_pass")
end

return { begin = begin, finish = finish }

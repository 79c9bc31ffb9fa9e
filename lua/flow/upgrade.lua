-- Moves the group to format 2, which shuts the first release out. No record needs converting.
--
-- That release can no longer free its slots, but it would go on renewing their leases for ever. So
-- each lease is also noted in `unproven`, as it stands. Only later releases take a holder out of that
-- set when they renew it, and `ops.beat` reaps a holder that is still there when its time has come.
local group = require("state.group")
local store = require("store.buffer")

-- The longest backlogs are packed from now on, even if no job joins them.
local function look_at_long_lanes()
  local longest = redis.call("ZRANGE", store.base .. "keys", "+inf", require("state.backlog").FEWEST_TO_SPREAD,
    "BYSCORE", "REV", "LIMIT", 0, 200)
  for _, id in ipairs(longest) do
    local key = require("state.semaphore").open(id)
    for name in pairs(key.lanes) do require("state.move").look_soon(require("state.lane").open_at(key, name)) end
  end
end

return function()
  store.put("semaphores", "format", "2")
  if group.parked > 0 then look_at_long_lanes() end
  if group.running == 0 then return end
  local leases = redis.call("ZRANGE", store.base .. "leases", 0, -1, "WITHSCORES")
  for i = 1, #leases, 2 do store.score("unproven", leases[i], tonumber(leases[i + 1])) end
  group.unproven = true
end

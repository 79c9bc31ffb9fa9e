-- After a deploy changes what the rule says of keys, every key is reviewed once, a page in each
-- call. `group.sweep` is the scan's cursor.
local group = require("state.group")
local request = require("store.request")
local semaphores = require("state.semaphore")
local store = require("store.buffer")

return function()
  local cursor, page = unpack(redis.call("ZSCAN", store.base .. "keys", group.sweep, "COUNT",
    math.ceil(request.budget / 2)))
  for i = 1, #page, 2 do semaphores.review(semaphores.open(page[i]), true) end
  group.sweep = cursor ~= "0" and cursor or nil
end

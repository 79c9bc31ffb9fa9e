-- Looking for keys by name.
local request = require("store.request")
local store = require("store.buffer")

-- A page of the keys that have jobs or controls: {cursor, {{id, parked}, ...}}. The first page also
-- has those of the request's `semaphores` that exist, so a key may come twice.
local function names()
  local index, list = store.base .. "keys", {}
  for _, id in ipairs(request.cursor == "0" and request.semaphores or {}) do
    local parked = redis.call("ZSCORE", index, id)
    if parked then list[#list + 1] = { id, tonumber(parked) } end
  end
  local cursor, page = unpack(redis.call("ZSCAN", index, request.cursor, "MATCH", "k:*", "COUNT", request.count))
  for i = 1, #page, 2 do list[#list + 1] = { page[i], tonumber(page[i + 1]) } end
  return { cursor, list }
end

return { names = names }

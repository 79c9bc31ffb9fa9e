-- What a step of a repair has found, and how far it has come.
local request = require("store.request")
local store = require("store.buffer")

-- `faults` and `losses` count by text. `cursor` is "0" once a scan is over.
local reply = { faults = {}, losses = {}, cursor = "0" }

-- Notes a fault, and what mending it cannot bring back, if anything.
local function note(fault, loss)
  reply.faults[fault] = (reply.faults[fault] or 0) + 1
  if loss then reply.losses[loss] = (reply.losses[loss] or 0) + 1 end
end

-- The next page of the request's hash or sorted set: each field or member, followed by its value or score.
local function scan(command, count)
  local cursor, page = unpack(redis.call(command, store.base .. request.name, request.cursor, "COUNT", count))
  reply.cursor = cursor
  return page
end

-- MessagePack cannot tell an empty map from an empty array, so the counts go as lists of pairs.
local function packed()
  for _, field in ipairs({ "faults", "losses" }) do
    local list = {}
    for text, count in pairs(reply[field]) do list[#list + 1] = { text, count } end
    reply[field] = list
  end
  return reply
end

return { reply = reply, note = note, scan = scan, packed = packed, PAGE = 100 }

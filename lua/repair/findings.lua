-- What a step of a repair has found, and how far it has come.
local request = require("redis.request")
local store = require("redis.store")

local PAGE = 100

-- `faults` and `losses` count by text. `cursor` is "0" once a scan is over.
local reply = { faults = {}, losses = {}, cursor = "0" }

local function lose(loss, count)
  reply.losses[loss] = (reply.losses[loss] or 0) + count
end

-- Notes a fault, and what mending it cannot bring back, if anything.
local function note(fault, loss)
  reply.faults[fault] = (reply.faults[fault] or 0) + 1
  if loss then lose(loss, 1) end
end

-- The next page of the request's hash or sorted set: each field or member, followed by its value or score.
local function scan(command, count)
  local cursor, page = unpack(redis.call(command, store.base .. request.name, request.cursor, "COUNT", count or PAGE))
  reply.cursor = cursor
  return page
end

-- Sees to it that a member has a score in a sorted set, or with nil that it has none. Any score will do if `any`.
local function expect(name, member, score, any)
  local found = tonumber(redis.call("ZSCORE", store.base .. name, member))
  if found == score or any and found and score then return end
  note("an index out of step with its records: `" .. name:match("^[^:]*") .. "`")
  store.score(name, member, score or false)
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

return { reply = reply, lose = lose, note = note, scan = scan, expect = expect, packed = packed }

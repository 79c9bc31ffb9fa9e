-- What a step of a repair has found, and how far it has come.
local request = require("redis.request")
local store = require("redis.store")

local PAGE = 100
-- How many cases of each fault a step names.
local CASES = 10

-- `faults` and `losses` count by text, and `cases` says where faults are. `cursor` is "0" once a scan is over.
local reply = { faults = {}, losses = {}, cases = {}, cursor = "0" }

local function lose(loss, count)
  reply.losses[loss] = (reply.losses[loss] or 0) + count
end

-- Notes a fault, and what mending it cannot bring back, if anything. It may be in an open lane or limit, `of`, and
-- be about a count that is `stored` and the one that was `found`.
local function note(fault, loss, of, stored, found)
  reply.faults[fault] = (reply.faults[fault] or 0) + 1
  if loss then lose(loss, 1) end
  if not (of and reply.faults[fault] <= CASES) then return end
  local case = { fault = fault, [of.limits and "lane" or "limit"] = of.id, stored = stored, found = found }
  table.insert(reply.cases, case)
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
  local index, lane = name:match("^([^:]*):?(.*)")
  local of = (name == "keys" or name == "line:g") and { id = member }
    or (name == "waits" or lane ~= "") and { id = name == "waits" and member or lane, limits = true }
  note("an index out of step with its records: `" .. index .. "`", nil, of)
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

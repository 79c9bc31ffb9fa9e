-- Reading a sorted set as it will be once this call's changes are written.
local store = require("store.buffer")

local function count_of(changes)
  local count = 0
  for _ in pairs(changes) do count = count + 1 end
  return count
end

-- Up to `count` of {member, score} with scores up to `most`: the lowest first, or else the highest.
local function range(name, most, count, highest_first)
  local key, changes = store.base .. name, store.scores[name] or {}
  local bound, wanted = most == math.huge and "+inf" or string.format("%d", most), count + count_of(changes)
  local stored = highest_first and redis.call("ZRANGE", key, bound, "-inf", "BYSCORE", "REV", "LIMIT", 0, wanted,
    "WITHSCORES") or redis.call("ZRANGE", key, "-inf", bound, "BYSCORE", "LIMIT", 0, wanted, "WITHSCORES")
  local found = {}
  for i = 1, #stored, 2 do
    if changes[stored[i]] == nil then found[#found + 1] = { member = stored[i], score = tonumber(stored[i + 1]) } end
  end
  local as_stored = #found
  for member, score in pairs(changes) do
    if score and score <= most then found[#found + 1] = { member = member, score = score } end
  end
  if #found > as_stored then
    local sign = highest_first and -1 or 1
    table.sort(found, function(a, b) return sign * a.score < sign * b.score end)
  end
  for i = #found, count + 1, -1 do found[i] = nil end
  return found
end

-- The lowest score, or nil.
local function lowest(name)
  local first = range(name, math.huge, 1)[1]
  return first and first.score
end

local function has(name, member)
  local changed = (store.scores[name] or {})[member]
  if changed ~= nil then return changed ~= false end
  return redis.call("ZSCORE", store.base .. name, member) ~= false
end

return { range = range, lowest = lowest, has = has }

-- Reading a sorted set as it will be once this call's changes are written.
local store = require("redis.store")

local function bound(score)
  return math.abs(score) == math.huge and (score > 0 and "+inf" or "-inf") or string.format("%d", score)
end

-- Up to `count` of {member, score}, with scores from `from` towards `to`, which may be the lower.
local function range(name, from, to, count)
  local changes, wanted, found, sign = store.scores[name] or {}, count, {}, from <= to and 1 or -1
  for member, score in pairs(changes) do
    wanted = wanted + 1
    if score and sign * from <= sign * score and sign * score <= sign * to then
      found[#found + 1] = { member = member, score = score }
    end
  end
  local is_mixed = found[1] ~= nil
  local stored = redis.call("ZRANGE", store.base .. name, bound(from), bound(to), "BYSCORE", "WITHSCORES",
    "LIMIT", 0, wanted, unpack(sign < 0 and { "REV" } or {}))
  for i = 1, #stored, 2 do
    if changes[stored[i]] == nil then found[#found + 1] = { member = stored[i], score = tonumber(stored[i + 1]) } end
  end
  if is_mixed then
    table.sort(found, function(a, b)
      return sign * a.score < sign * b.score or a.score == b.score and a.member < b.member
    end)
  end
  for i = #found, count + 1, -1 do found[i] = nil end
  return found
end

-- The member with the lowest score, and that score; or nil.
local function first(name)
  local found = range(name, 0, math.huge, 1)[1]
  if found then return found.member, found.score end
end

local function score_of(name, member)
  local changed = (store.scores[name] or {})[member]
  if changed ~= nil then return changed or nil end
  return tonumber(redis.call("ZSCORE", store.base .. name, member))
end

return { range = range, first = first, score_of = score_of }

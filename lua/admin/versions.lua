-- The versions of the group's rule and of each worker's, and the rule sets that declare them. The hash `versions` has
--   live         {edition, sets}: the newest word from the roster on which rule sets are live
--   a limit's id its versions, the one that was first seen most recently at the front. Each is {digest, settings,
--                rule, by = its rule sets, in_force}, or only a digest once it is out of use
local store = require("redis.store")

-- A version that is older than this many others counts as new if it comes back.
local REMEMBERED = 20

local function read(field)
  local readable, found = pcall(cmsgpack.unpack, store.get("versions", field))
  return readable and type(found) == "table" and found or {}
end

local live = read("live")

local function hear(word)
  if word.edition >= (live.edition or 0) then live = word end
  store.put("versions", "live", cmsgpack.pack(live))
end

local function is_live(version)
  for set in pairs(version.by or {}) do
    if live.sets[set] then return true end
  end
  return false
end

local function find(list, wanted)
  for _, version in ipairs(list) do
    if wanted(version) then return version end
  end
end

-- Notes that a rule set declares this version of a rule, and no other. Returns the version as it is kept.
local function declare(list, set, declared)
  for _, other in ipairs(list) do
    if other.by then other.by[set] = nil end
  end
  local version = find(list, function(known) return known.digest == declared.digest end)
  if not version then
    version = { digest = declared.digest }
    table.insert(list, 1, version)
  end
  version.by, version.settings, version.rule = version.by or {}, declared.settings, declared.rule
  version.by[set] = true
  return version
end

-- A rule set that is no longer live is forgotten. If it comes back, it declares its rules again.
local function write(id, list)
  for position = #list, 1, -1 do
    local version = list[position]
    for set in pairs(version.by or {}) do version.by[set] = live.sets[set] and true or nil end
    if not (version.in_force or next(version.by or {})) then
      list[position] = { digest = version.digest }
      if position > REMEMBERED then table.remove(list, position) end
    end
  end
  store.put("versions", id, list[1] and cmsgpack.pack(list) or false)
end

-- The ids of the workers that have a rule, in order.
local function workers()
  local ids = {}
  for _, id in ipairs(redis.call("HKEYS", store.base .. "versions")) do
    if id:sub(1, 2) == "w:" and store.get("versions", id) then ids[#ids + 1] = id end
  end
  table.sort(ids)
  return ids
end

return { read = read, hear = hear, is_live = is_live, find = find, declare = declare, write = write, workers = workers }

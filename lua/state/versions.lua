-- The versions of the group's rule and of each worker's, and the rule sets that declare them.
--
--   live   {edition, sets}: the newest word from the roster on which rule sets are live
--   of     by semaphore, its versions, the one that was first seen most recently at the front. Each is
--          {digest, by = its rule sets, in_force, rule, mapping}, or only a digest once it is out of use.
--          `by` has "keyless" for a set that gives the worker no key, which is no setting, and otherwise true
local settings = require("state.settings")
local store = require("store.buffer")

-- The rule set of every process that keeps no roster.
local FIRST_RELEASE = "first-release"

-- A version that is older than this many others counts as new if it comes back.
local REMEMBERED = 20

local readable, record = pcall(cmsgpack.unpack, store.get("semaphores", "versions"))
if not (readable and type(record) == "table" and record.of) then
  record = { live = { edition = 0, sets = {} }, of = {} }
end

local function hear(live)
  if live.edition >= record.live.edition then record.live = live end
end

local function is_live(version)
  for set in pairs(version.by or {}) do
    if record.live.sets[set] then return true end
  end
  return false
end

local function find(id, wanted)
  for _, version in ipairs(record.of[id] or {}) do
    if wanted(version) then return version end
  end
end

-- Whether no live rule set gives this worker a key. With none live, its `rule` has the say.
local function is_keyless(id, rule)
  local keyless = rule.keyless
  for _, version in ipairs(record.of[id]) do
    for set, says in pairs(version.by or {}) do
      if record.live.sets[set] then
        if says ~= "keyless" then return nil end
        keyless = true
      end
    end
  end
  return keyless
end

-- Notes that a rule set declares this rule, and no other, for a semaphore. Returns the version.
local function declare(id, set, rule, mapping)
  local digest, list = settings.digest(settings.of(rule, mapping)), record.of[id] or {}
  for _, other in ipairs(list) do
    if other.by then other.by[set] = nil end
  end
  local version = find(id, function(known) return known.digest == digest end)
  if not version then
    version, record.of[id] = { digest = digest }, list
    table.insert(list, 1, version)
  end
  version.by, version.rule, version.mapping = version.by or {}, rule, mapping
  version.by[set] = rule.keyless and "keyless" or true
  return version
end

-- A rule set that comes back declares its rules again. The first release would not.
local function prune(list)
  for position = #list, 1, -1 do
    local version = list[position]
    for set in pairs(version.by or {}) do
      if not record.live.sets[set] and set ~= FIRST_RELEASE then version.by[set] = nil end
    end
    if not (version.in_force or next(version.by or {})) then
      list[position] = { digest = version.digest }
      if position > REMEMBERED then table.remove(list, position) end
    end
  end
end

local function save()
  for _, list in pairs(record.of) do prune(list) end
  store.put("semaphores", "versions", next(record.of) and cmsgpack.pack(record) or false)
end

local function forget(id)
  record.of[id] = nil
  save()
end

return {
  FIRST_RELEASE = FIRST_RELEASE, of = record.of,
  hear = hear, is_live = is_live, is_keyless = is_keyless,
  find = find, declare = declare, save = save, forget = forget,
}

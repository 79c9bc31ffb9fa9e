-- Questions about the rules.
local group = require("state.group")
local request = require("store.request")
local settings = require("state.settings")
local store = require("store.buffer")
local versions = require("state.versions")

local function describe(described, sets)
  local version = { settings = {}, sets = {} }
  for name, value in pairs(described) do table.insert(version.settings, { name, value }) end
  for set in pairs(sets or {}) do table.insert(version.sets, set) end
  return version
end

local function describe_all(sem)
  local mapping = sem.rule.mapped and store.get("semaphores", "m" .. sem.id:sub(2))
  local stored = settings.of(sem.rule, mapping and cmsgpack.unpack(mapping))
  local digest, sets, others = settings.digest(stored), {}, {}
  for _, version in ipairs(versions.of[sem.id] or {}) do
    if version.digest == digest then
      sets = version.by or sets
    elseif version.rule then
      table.insert(others, describe(settings.of(version.rule, version.mapping), version.by))
    end
  end
  if not sem.rule.signed then sets[versions.FIRST_RELEASE] = true end
  return { id = sem.id, in_force = describe(stored, sets), others = others }
end

-- The rule in force and its other versions, for the group and the `semaphores` in the request that have one.
local function all()
  local list = { group.rule and describe_all(group) }
  for _, id in ipairs(request.semaphores) do
    local worker = require("state.semaphore").open(id)
    if worker.rule then table.insert(list, describe_all(worker)) end
  end
  return list
end

return { all = all }

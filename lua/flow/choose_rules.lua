-- Puts in force, for the group and for each worker, the newest version of its rule that a live
-- process declares. With none, the last one stays.
--
-- A rule that was chosen here is `signed`. One that is not was written by the first release.
local group = require("state.group")
local rules = require("flow.rule")
local semaphores = require("state.semaphore")
local settings = require("state.settings")
local store = require("store.buffer")
local versions = require("state.versions")

local function is_in_force(version)
  return version.in_force
end

local function switch(sem, to, who, why)
  local from = versions.find(sem.id, is_in_force)
  if from and from ~= to then
    local what = settings.difference(settings.of(from.rule, from.mapping), settings.of(to.rule, to.mapping))
    require("ops.record")({ semaphore = sem.id, note = { "rule: " .. what, who, why, true } })
    from.in_force = nil
  end
  to.in_force = true
end

local function adopt_unsigned(sem)
  if not sem.rule or sem.rule.signed then return end
  local mapping = sem.rule.mapped and store.get("semaphores", "m" .. sem.id:sub(2))
  mapping = mapping and cmsgpack.unpack(mapping) or nil
  local version = versions.declare(sem.id, versions.FIRST_RELEASE, sem.rule, mapping)
  switch(sem, version, "an earlier release", "one of its processes started")
end

local function own(rule) return rule end
local function keys(rule) return rule.keys end

-- Where a function replaces a constant, the constant holds until the function answers. Where it
-- replaces no limit at all, that holds only while a process that lacks the function lives.
local function carry_limit(sem, rule, part)
  local before, after = sem.rule and part(sem.rule), part(rule)
  if not (before and after and after.dynamic) or after.until_answered then return end
  local limit = not before.dynamic and (before.limit or -1) or before.carried and before.until_answered
  local function lacks_function(version) return versions.is_live(version) and not part(version.rule).dynamic end
  if limit and (limit >= 0 or versions.find(sem.id, lacks_function)) then
    after.until_answered, after.carried = limit, true
  end
end

local function choose(sem, declared, op)
  adopt_unsigned(sem)
  local offered = declared and versions.declare(sem.id, op.set, declared.rule, declared.mapping)
  local version = versions.find(sem.id, versions.is_live) or sem.rule and versions.find(sem.id, is_in_force) or offered
  if not version then return end
  local replaced = versions.find(sem.id, is_in_force)
  local why = replaced and versions.is_live(replaced) and "a newer version is declared"
    or "no live process declares the old version"
  switch(sem, version, op.process, why)

  local rule = cmsgpack.unpack(cmsgpack.pack(version.rule))
  rule.signed, rule.mapped, rule.keyless = true, version.mapping and true, versions.is_keyless(sem.id, rule)
  carry_limit(sem, rule, own)
  carry_limit(sem, rule, keys)
  if sem ~= group then
    store.put("semaphores", "m" .. sem.id:sub(2), version.mapping and cmsgpack.pack(version.mapping) or false)
  end
  rules.set(sem, rule)
end

-- `declared` has what the rule set `op.set` says, as {rule, mapping} by semaphore.
return function(declared, op)
  choose(group, declared.g, op)
  local ids = {}
  for name in pairs(group.workers or {}) do ids[#ids + 1] = "w:" .. name end
  table.sort(ids)
  for _, id in ipairs(ids) do choose(semaphores.open(id), declared[id], op) end
  versions.save()
  rules.apply()
end

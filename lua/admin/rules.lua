-- Putting rules in force. For the group and for each worker, that is the newest version that a live process
-- declares. With none, the last one stays.
local changes = require("admin.changes")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local parked = require("backlog.parked")
local reply = require("redis.reply")
local request = require("redis.request")
local room = require("scheduler.room")
local store = require("redis.store")
local versions = require("admin.versions")

local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then return a == b end
  for field, value in pairs(a) do
    if not same(value, b[field]) then return false end
  end
  for field in pairs(b) do
    if a[field] == nil then return false end
  end
  return true
end

-- Sets the rule of the group or of a worker; nil removes it. The keys that are not open follow in a sweep.
local function set(limit, rule)
  local before, after = limit.rule, rule or {}
  if same(before, after) and (limit ~= limits.whole or group.has_rule == (rule ~= nil)) then return end
  if group.keys > 0 and not (same(before.keys, after.keys) and before.max_wait == after.max_wait) then
    group.extra.sweep = "0"
  end
  store.put("semaphores", limit == limits.whole and "rules" or "r" .. limit.id, rule and cmsgpack.pack(rule) or false)
  limit.rule = after
  limits.review(limit, true)
  if limit ~= limits.whole then return end
  group.rule, group.has_rule, group.extra.window_full = after, rule ~= nil, nil
  for _, key in ipairs(limits.opened) do
    if key.is_key then
      key.rule = limits.rule_of(key.id, key.id:match("^[^:]*"))
      limits.review(key, true)
    end
  end
end

-- Such as "limit from 2 to 8, window from none to 10".
local function difference(before, after)
  local parts = {}
  for name, value in pairs(after) do
    if before[name] ~= value then
      parts[#parts + 1] = name .. " from " .. (before[name] or "none") .. " to " .. value
    end
  end
  for name, value in pairs(before) do
    if not after[name] then parts[#parts + 1] = name .. " from " .. value .. " to none" end
  end
  table.sort(parts)
  return table.concat(parts, ", ")
end

-- Whether a setting that makes keys has changed, while a key has a control that its jobs may now miss.
local function strands_controls(before, after)
  local changed = false
  for name, value in pairs(before) do changed = changed or name:match("key$") and after[name] ~= value end
  return changed and redis.call("HSCAN", store.base .. "controls", 0, "MATCH", "k*", "COUNT", 10000)[2][1] ~= nil
end

local function note_change(limit, from, to, process)
  -- A rule that was converted from an older format does not say how its keys were made.
  if from.settings.key == "not recorded" then from.settings.key = to.settings.key end
  if same(from.settings, to.settings) then return end
  local why = versions.is_live(from) and "a newer version is declared" or "no live process declares the old version"
  if strands_controls(from.settings, to.settings) then
    why = why .. ". Controls on keys of the old form do not apply to new jobs"
    reply.add("events", { "keys_changed", limit.id:sub(3), "", "" })
  end
  local what = "rule: " .. difference(from.settings, to.settings)
  changes.record({ limit = limit.id, note = { what = what, who = process, why = why, unnamed = true } })
end

-- Where a function replaces a constant, the constant holds until the function answers. Where it replaces no limit
-- at all, that holds only while a process that lacks the function lives. The rule then says that its `until_answered`
-- was `carried`, and not declared. `part` gives the piece of a rule in question.
local function carry_limit(list, old, new, part)
  local before, after = part(old), part(new)
  if not (before and after and after.dynamic) or after.until_answered then return end
  local limit = not before.dynamic and (before.limit or -1) or before.carried and before.until_answered
  local function lacks_function(version) return versions.is_live(version) and not (part(version.rule) or {}).dynamic end
  if limit and (limit >= 0 or versions.find(list, lacks_function)) then
    after.until_answered, after.carried = limit, true
  end
end

local function choose(id, declared, op)
  local limit, list = limits.open(id), versions.read(id)
  if limit.extra.moved then return end
  local offered = declared and versions.declare(list, op.set, declared)
  local replaced = versions.find(list, function(version) return version.in_force end)
  local chosen = versions.find(list, versions.is_live) or replaced or offered
  if not chosen then return end
  if replaced and replaced ~= chosen then
    note_change(limit, replaced, chosen, op.process)
    replaced.in_force = nil
  end
  chosen.in_force = true
  local rule = cmsgpack.unpack(cmsgpack.pack(chosen.rule))
  if replaced then
    carry_limit(list, limit.rule, rule, function(all) return all end)
    for kind in pairs(rule.keys or {}) do
      carry_limit(list, limit.rule, rule, function(all) return all.keys and all.keys[kind] or {} end)
    end
  end
  versions.write(id, list)
  set(limit, rule)
end

-- What a process says of the `rules`: by the limit's id, {digest, settings, rule}. They belong to the rule `set` of
-- that `process`, and `live` is its word from the roster.
local function declare(op)
  local whole = limits.whole
  if not room.can_push() and whole.parked + whole.ready + whole.running > 0 then return { foreign = group.runner } end
  group.lease = group.lease or request.lease
  versions.hear(op.live)
  local ids, is_listed = versions.workers(), {}
  for _, id in ipairs(ids) do is_listed[id] = true end
  for id in pairs(op.rules) do
    if id ~= "g" and not is_listed[id] then ids[#ids + 1] = id end
  end
  choose("g", op.rules.g, op)
  for _, id in ipairs(ids) do choose(id, op.rules[id], op) end
  return "done"
end

-- Has a page of keys and lanes follow a new rule. `sweep` is the cursor of that scan.
local function sweep()
  local cursor, page =
    unpack(redis.call("HSCAN", KEYS[1], group.extra.sweep, "COUNT", math.max(math.ceil(request.budget), 1)))
  for i = 1, #page, 2 do
    if page[i]:match("^k") then limits.review(limits.open(page[i]), true) end
    if page[i]:match("^l:") then parked.stir(lanes.open(page[i]:sub(3))) end
  end
  group.extra.sweep = cursor ~= "0" and cursor or nil
end

return { set = set, declare = declare, sweep = sweep }

-- The group's bookkeeping, and the rules in force. Each rule becomes a version that no process declares, so it holds
-- until one does.
local group = require("limits.group")
local limits = require("limits.limit")
local old = require("convert.old")
local request = require("redis.request")
local rules = require("admin.rules")
local store = require("redis.store")

-- A burst is now part of the count, and no longer on top of it.
local function rate(stored)
  return stored and { count = stored.count, period = stored.period, burst = math.min(stored.burst, stored.count) }
end

local function with_rates(rule)
  rule.rates = { rate(rule.rate) }
  for _, further in ipairs(rule.more_rates or {}) do table.insert(rule.rates, rate(further)) end
  if rule.keys then with_rates(rule.keys) end
  return rule
end

-- A limit that was carried over from a constant is in the rule in force, but in no version.
local function carry(before, after)
  if before and before.carried and after then after.until_answered, after.carried = before.until_answered, true end
end

local function convert(id, record)
  local rule, version = record and record.rule, (request.versions or {})[id]
  if not rule then return end
  if not version then
    local mapping = rule.mapped and old.decode(old.get("semaphores", "m" .. id:sub(2)))
    return old.want("rules", { id, with_rates(rule), mapping or {} })
  end
  version.in_force = true
  store.put("versions", id, cmsgpack.pack({ version }))
  carry(rule, version.rule)
  carry(rule.keys, (version.rule.keys or {}).k)
  rules.set(limits.open(id), version.rule)
end

-- One page of the stage. Returns whether any rules remain.
local function step()
  local record, ids = old.decode(old.get("semaphores", "g")) or {}, { "g" }
  for worker in pairs(record.workers or {}) do ids[#ids + 1] = "w:" .. worker end
  table.sort(ids)
  local first = old.progress.cursor or 1
  if first > #ids then return false end
  group.turn, group.calls = math.max(group.turn, record.turn or 0), math.max(group.calls, record.calls or 0)
  group.seen, group.generation, group.lease = record.seen or group.seen, record.generation or 0, record.lease
  group.runner, group.extra.lost, group.extra.grace_until = record.runner, record.lost, record.grace_until
  old.progress.cursor = first + old.STEP / 2
  for i = first, math.min(old.progress.cursor - 1, #ids) do
    convert(ids[i], old.decode(old.get("semaphores", ids[i])))
  end
  return true
end

return { rate = rate, step = step }

-- The controls that are set on a semaphore, for people to read.
local flags = require("state.flag")
local group = require("state.group")
local limits = require("state.limit")

-- Each is {kind, ends, by}, with a `limit`, a `rate`, a `weight` or a `depth`, or with a flag's `source` and
-- what it would `allow`.
local function list(sem)
  local all = {}
  for _, kind in ipairs(require("state.override").ORDER) do
    local layer = sem.layers and sem.layers[kind]
    if layer then table.insert(all, { kind = kind, limit = layer.limit, ends = layer.ends, by = layer.by }) end
  end
  if sem.refreshed and limits.rule(sem).dynamic then
    table.insert(all, { kind = "refresh", limit = sem.answer, by = sem.refreshed ~= true and sem.refreshed or nil })
  end
  if sem.rate then table.insert(all, { kind = "rate", rate = sem.rate, ends = sem.rate.ends, by = sem.rate.by }) end
  if sem.weight then table.insert(all, { kind = "weight", weight = sem.weight, by = sem.weight_by }) end
  for source, flag in pairs(sem.flags or {}) do
    local ramp, defer, allow = flag.ramp, flag.defer or {}, flags.allowed(flag)
    if ramp then
      table.insert(all, { kind = "ramp", source = source, allow = allow, ends = ramp.from + ramp.over, by = ramp.by })
    elseif allow then
      table.insert(all, { kind = "defer", source = source, allow = allow, ends = defer.ends, by = defer.by })
    end
    if flag.drop then table.insert(all, { kind = "drop", source = source, by = flag.drop_by }) end
  end
  if sem == group and group.max_queue_depth then
    local set = group.depth_set or {}
    local by = set.depth == group.max_queue_depth and set.by or nil
    table.insert(all, { kind = "queue_depth", depth = group.max_queue_depth, by = by })
  end
  return all
end

return { list = list }

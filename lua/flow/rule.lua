-- Changing the rules that are stored.
local group = require("state.group")
local semaphores = require("state.semaphore")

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

-- Sets the rule of the group or of a worker; nil removes it.
local function set(sem, rule)
  local before, after = sem.rule or {}, rule or {}
  if not (same(before.keys, after.keys) and before.max_wait == after.max_wait) then group.sweep = "0" end
  sem.rule = rule
end

-- Has the workers, and the keys that this call has opened, follow the new rules. A sweep does the other keys.
local function apply()
  for name in pairs(group.workers or {}) do semaphores.open("w:" .. name) end
  semaphores.review(group, true)
  for _, worker in ipairs(semaphores.workers) do semaphores.review(worker, true) end
  for _, key in ipairs(semaphores.keys) do semaphores.review(key, true) end
  group.window_full = nil
  require("flow.room").review_window()
end

return { same = same, set = set, apply = apply }

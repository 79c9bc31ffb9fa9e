-- The resume loop's turn: reaps dead leases. While slots are held the loop comes at least four
-- times a lease, which is what tells a dead holder from an outage.
-- Returns {lease = the group's, ours = the caller can push to its runner, dead_leases = some remain,
-- moves = `ops.moves` has work}.
local budget = require("flow.budget")
local group = require("state.group")
local holders = require("state.holder")
local now = require("store.clock").now
local report = require("flow.report")
local sorted = require("store.sorted")
local store = require("store.buffer")
local voids = require("flow.void")

local function reap(dead)
  local kept, every_place = {}, {}
  for place = 0, holders.PLACES - 1 do every_place[place + 1] = place end
  for i, lease in ipairs(dead) do
    if budget.left <= 0 and i > 1 then break end
    for _, job in ipairs(holders.vacate(lease.member, every_place) or {}) do
      budget.spend(1, job.entry)
      group.lost = group.lost + 1
      report.add("events", { "reaped", job.lane.id, job.copy, lease.member })
      if job.entry then kept[#kept + 1] = job end
    end
    store.score("leases", lease.member, false)
    if group.unproven then store.score("unproven", lease.member, false) end
  end
  table.sort(kept, function(a, b) return a.turn > b.turn end)
  for _, job in ipairs(kept) do
    -- The holder may never have heard that it could run, and claim again or put its copy back.
    voids.mark_spent(job.copy, job.entry)
    require("flow.recover")(job.lane, job.entry, job.copy)
  end
end

-- Reaps the holders of a sorted set whose time is up. Returns the first time that remains, or nil.
local function reap_from(name, grace_until)
  local dead = grace_until <= now and sorted.range(name, now, math.max(1, math.ceil(budget.left / 2))) or {}
  if dead[1] then reap(dead) end
  return sorted.lowest(name)
end

return function()
  local grace_until, lease = group.grace_until or 0, voids.lease()
  local unproven = group.unproven and reap_from("unproven", grace_until)
  group.unproven = unproven and true
  local first = math.min(reap_from("leases", grace_until) or math.huge, unproven or math.huge)
  group.next_beat = math.min(now + math.min(math.ceil(lease / 4), 2000), math.max(first, grace_until))
  local stray = group.strays and sorted.lowest("strays")
  group.strays, group.next_void = stray and group.strays, sorted.lowest("voids")
  if stray then group.next_void = math.min(group.next_void or stray, stray) end
  local moves = group.next_move ~= nil and group.next_move <= now
  if moves then group.next_move = now + require("state.move").PAUSE end
  return { lease = lease, ours = require("flow.schedule").can_push(), dead_leases = first <= now, moves = moves }
end

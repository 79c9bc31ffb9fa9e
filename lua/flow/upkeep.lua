-- Work that a change or the clock has left: each call does some, until none remains.
local upkeep = {}

-- After a limit falls, the ready jobs over it return to the front of their lanes, newest first,
-- which leaves each lane in its first order. `group.shrink` is how far the walk has come.
function upkeep.shrink()
  while group.shrink and budget.left > 0 do
    local count = math.ceil(budget.left)
    local names = store.query("ZRANGE", "ready", group.shrink, "-inf", "BYSCORE", "REV", "LIMIT", 0, count)
    store.prefetch("tickets", names)
    local finished = #names < count
    for _, name in ipairs(names) do
      if budget.left <= 0 then return end
      local ticket = tickets.read(name)
      group.shrink = ticket.turn - 1
      local lane = lanes.get(ticket.lane)
      local path, entry = lane.path, nil
      if group.shrink == "+inf" then -- loading the lane showed another limit fallen: start again
        finished = false
        break
      elseif semaphores.over(group) or semaphores.over(path[WORKER]) or semaphores.over(path[KEY]) then
        entry = store.get("entries", name)
        tickets.close(name, ticket)
        lanes.prepend(lane, entry)
        report("returned", lane.id, name)
      end
      budget.spend(entry)
    end
    if finished then group.shrink = nil end
  end
end

local function set_aside_overdue(key)
  for name, stored in pairs(key.lanes) do
    local lane = stored.parked > 0 and lanes.get(lanes.id(name, key))
    while lane and lane.parked > 0 and limits.rule(lane.path[WORKER]).max_wait and budget.left > 0 do
      local first = lanes.peek(lane)
      local parked_at = first and entries.header(first)
      if parked_at and not wake.waited_too_long(lane, parked_at) then break end
      local entry = lanes.pop(lane)
      budget.spend(entry)
      if entry then tickets.set_entry_aside(lane, entry, parked_at and "waited_too_long" or "undecodable") end
    end
  end
end

-- Reviews the semaphores whose time has come. Returns whether that was all of them.
function upkeep.fire_timers()
  if not group.next_timer or group.next_timer > now then return true end
  local count = math.ceil(request.budget / 2)
  local due = store.query("ZRANGE", "timers", "-inf", now, "BYSCORE", "LIMIT", 0, count)
  for _, id in ipairs(due) do
    local sem = semaphores.get(id)
    if sem.level == KEY then set_aside_overdue(sem) end
  end
  return #due < count
end

-- After a deploy changes what the rule says of keys, every key is reviewed once.
function upkeep.sweep()
  if not group.sweep or budget.left <= 0 then return end
  local page = store.query("ZSCAN", "keys", group.sweep, "COUNT", math.ceil(budget.left / 2))
  for i = 1, #page[2], 2 do semaphores.review(semaphores.get(page[2][i]), true) end
  group.sweep = page[1] ~= "0" and page[1] or nil
end

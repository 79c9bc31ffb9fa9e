-- The stages of a group's conversion, after its fence. They write through the same modules as a call does, so counts,
-- lines, indexes and timers follow by themselves. The request's `budget` is 0, so no job is moved and no timer fires.
--
-- The field `converting` of `semaphores` has the stage and its cursor. Returns the reply of `convert.old`.
local due = require("limits.due")
local fence = require("convert.fence")
local group = require("limits.group")
local handed = require("convert.handed")
local limits = require("convert.limits")
local names = require("convert.names")
local old = require("convert.old")
local parked = require("convert.parked")
local resume = require("handover.resume")
local rules = require("convert.rules")
local save = require("scheduler.save")
local store = require("redis.store")
local unfinished = require("redis.unfinished")

-- A step deletes this many members of an index that is no longer needed.
local CLEARED = 1000

local function own_limit()
  if not old.get("semaphores", "g") then return false end
  limits.convert("g")
  return true
end

-- The work on long backlogs that was due: "lane:LANE", "new:CHUNK" and "spent:CHUNK".
local function moves()
  local page = redis.call("ZRANGE", old.key("moves"), 0, 4 * old.STEP, "WITHSCORES")
  for i = 1, #page, 2 do
    local kind, id = page[i]:match("^(%a*):?(.*)")
    due.set(kind == "lane" and "pack" or kind, id, tonumber(page[i + 1]))
    store.score("old:moves", page[i], false)
  end
  return page[1] ~= nil
end

-- What remains of the old keys follows from what has been converted. An entry that nothing led to is left for a
-- repair, which sets it aside.
local function clear()
  local budget = CLEARED
  for _, name in ipairs(fence.KEYS_BY_TYPE.zset) do
    local count = math.min(redis.call("ZCARD", old.key(name)), budget)
    if count > 0 then store.write({ "ZPOPMIN", old.key(name), count }) end
    budget = budget - count
  end
  if budget < CLEARED then return true end
  for _, name in ipairs({ "entries", "newest", "owners", "keepers", "named" }) do
    if old.exists(name) then
      old.scan(name, (name == "entries" or name == "newest") and 8 or CLEARED / 4, function(field, stored)
        if name == "entries" then
          store.put("entries", string.format("#%d", group.next_turn()), stored)
          old.reply.unreadable = old.reply.unreadable + 1
        end
        store.put("old:" .. name, field, false)
      end)
      return true
    end
  end
  return false
end

-- Each does a page and returns true, or finds nothing left and returns false.
local STAGES = {
  rules.step, own_limit, names.step, handed.running, handed.tickets, limits.step, parked.step, moves, clear,
}

local function commit(is_done)
  resume.finish()
  -- What may start now is left to the first call that can push.
  if is_done then group.extra.behind = true end
  save.all()
  store.put("semaphores", "converting", not is_done and cmsgpack.pack(old.progress.stage, old.progress.cursor))
  local refusal = store.commit()
  if not is_done then redis.call("HSET", KEYS[1], "format", fence.CONVERTING) end
  return refusal
end

local function step()
  local progress, reply, kept = old.progress, old.reply, store.get("semaphores", "unfinished")
  if kept then return unfinished.resume(kept) or cmsgpack.pack(reply) end
  progress.stage, progress.cursor = cmsgpack.unpack(store.get("semaphores", "converting") or cmsgpack.pack(1))
  while STAGES[progress.stage] and not STAGES[progress.stage]() do
    progress.stage, progress.cursor = progress.stage + 1, nil
  end
  reply.done = not STAGES[progress.stage]
  local is_asking = reply.rules or reply.entries or reply.chunk
  if is_asking then reply.unreadable = 0 end
  return not is_asking and commit(reply.done) or cmsgpack.pack(reply)
end

return { step = step }

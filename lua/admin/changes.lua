-- The record of changes: the list `changes`, newest first. Each is {at, semaphore = a limit's id, what, who, why},
-- with `unnamed` if it comes from an application that gave no name.
local now = require("redis.clock").now
local seen = require("admin.seen")
local store = require("redis.store")

-- The record keeps this many named changes, and as many unnamed.
local KEPT = 500
-- It is pruned in batches, since that means reading it.
local PRUNE_AT = 2 * KEPT + 100

local key, measured = store.base .. "changes", false

-- The positions of the changes to keep. Of the named ones, those go first that are oldest for their author, so
-- that a busy author displaces only its own.
local function to_keep(changes)
  local kept, named, unnamed, by_author = {}, {}, 0, {}
  for position, stored in ipairs(changes) do
    local readable, change = pcall(cmsgpack.unpack, stored)
    if readable and type(change) == "table" and change.who and not change.unnamed then
      by_author[change.who] = (by_author[change.who] or 0) + 1
      table.insert(named, { position = position, rank = by_author[change.who] })
    else
      unnamed = unnamed + 1
      kept[position] = unnamed <= KEPT
    end
  end
  table.sort(named, function(a, b) return a.rank < b.rank or a.rank == b.rank and a.position < b.position end)
  for i = 1, math.min(#named, KEPT) do kept[named[i].position] = true end
  return kept
end

local function prune()
  local changes, push = redis.call("LRANGE", key, 0, -1), { "LPUSH", key }
  local kept = to_keep(changes)
  for position = #changes, 1, -1 do
    if kept[position] then table.insert(push, changes[position]) end
  end
  store.write(push)
  store.write({ "LTRIM", key, 0, #push - 3 })
end

-- Enters a `note` on a `limit`: {what, who, why, unnamed}.
local function enter(op)
  -- Only a call's first change can prune, since the list does not show a call's own writes.
  if not measured and redis.call("LLEN", key) >= PRUNE_AT then prune() end
  measured = true
  local note = op.note
  local change = {
    at = now, semaphore = op.limit, what = note.what, who = note.who, why = note.why, unnamed = note.unnamed or nil,
  }
  store.write({ "LPUSH", key, cmsgpack.pack(change) })
end

-- The same as an operation. It is "refused" if the note's author has not seen the present controls.
local function record(op)
  if seen.is_outdated(op.note) then return "refused" end
  enter(op)
  return "done"
end

return { enter = enter, record = record }

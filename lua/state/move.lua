-- What the resume loop has to do about long backlogs. The sorted set `moves` has, by time:
--   lane:ID      a lane to look at, which may have jobs to pack or be waiting for a chunk
--   new:CHUNK    a chunk that is stored but not yet in an index. If its time comes, it never will be
--   spent:CHUNK  a chunk to delete
-- So every chunk that does not expire by itself is named here or in an index.
local group = require("state.group")
local now = require("store.clock").now
local store = require("store.buffer")

-- How long a lane's tail is left to grow, and how long a process has to load a chunk before another is asked.
local PAUSE = 1000

local function plan(member, at)
  store.score("moves", member, at)
  group.next_move = math.min(group.next_move or at, at)
end

-- A look that is long overdue is planned again, in case `moves` has lost it.
local function look_soon(lane)
  if (lane.record.look_at or 0) > now - 30 * PAUSE then return end
  lane.record.look_at = now + PAUSE
  plan("lane:" .. lane.id, now + PAUSE)
end

local function delete_soon(chunk_id)
  plan("spent:" .. chunk_id, now + PAUSE)
end

return { PAUSE = PAUSE, plan = plan, look_soon = look_soon, delete_soon = delete_soon }

-- What is due for a resume loop. What a loop takes comes up again in a while, in case the loop dies.
local chunks = require("backlog.chunk")
local due = require("limits.due")
local group = require("limits.group")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local lines = require("scheduler.line")
local now = require("redis.clock").now
local pack = require("admin.pack")
local parked = require("backlog.parked")
local room = require("scheduler.room")
local store = require("redis.store")
local voids = require("handover.void")

local PAGE, ASK_EVERY = 100, 30000
-- A page of questions ends once its jobs have this many bytes.
local PAGE_BYTES = 256 * 1024

-- Takes a page of the chores that are due by the time `by`, after saying which chunks the loop has `deleted`.
-- Returns {chores = {lanes to pack, spent = chunks to delete, voids = {copy, queue, since} to locate, more}}.
local function take(op)
  for _, id in ipairs(op.deleted) do due.set("spent", id, nil) end
  local items, taken = due.page(due.CHORES, op.by, PAGE), { lanes = {}, spent = {}, voids = {} }
  local again = math.max(now + chunks.PAUSE, op.by + 1)
  for _, item in ipairs(items) do
    due.set(item.kind, item.id, nil)
    if item.kind == "pack" then
      -- Opening its tiers also asks for any chunk that the lane still waits for.
      local lane = lanes.open(item.id)
      local is_long = pack.fullest(lane) ~= nil
      lane.extra.look_at = (is_long or lane.extra.awaits_chunk) and again or nil
      due.set("pack", lane.id, lane.extra.look_at)
      if is_long then table.insert(taken.lanes, lane.id) end
    elseif item.kind == "void" then
      local void = voids.read(item.id)
      due.set("void", item.id, void and again)
      if void and room.can_push() then table.insert(taken.voids, { item.id, void.queue or "", void.void }) end
    else
      due.set("spent", item.id, again)
      table.insert(taken.spent, item.id)
    end
  end
  taken.more = #items == PAGE
  return { chores = taken }
end

-- The first lane that waits for a limit. The group's line has limits.
local function first_lane(limit)
  if limit ~= limits.whole then return lines.first(limit) end
  local id = redis.call("ZRANGE", store.base .. "line:g", 0, 0)[1]
  return id and lines.first(limits.open(id))
end

-- Takes the limits whose functions are due to be asked again by the time `by`. Returns {questions = {lane, entry}}:
-- for each, a parked job to ask with.
local function questions(op)
  local found, bytes = {}, 0
  for _, item in ipairs((due.page(due.QUESTIONS, op.by, op.count))) do
    if bytes >= PAGE_BYTES then break end
    local limit = limits.open(item.id)
    due.set("ask", limit.id, limit.extra.asking and now + (group.rule.ask_every or ASK_EVERY) or nil)
    local lane = first_lane(limit)
    local job = lane and parked.next_job(lane) or {}
    local entry = job.entry or job.name and store.get("entries", job.name) or ""
    found[#found + 1], bytes = { lane and lane.id or "", entry }, bytes + #entry
  end
  return { questions = found }
end

return { take = take, questions = questions }

-- The lists that `convert.limits` has noted. Their jobs get records, in their order: the head, the chunks, the tail.
local chunks = require("backlog.chunk")
local entries = require("backlog.entry")
local lanes = require("backlog.lane")
local lists = require("redis.list")
local names = require("backlog.name")
local now = require("redis.clock").now
local old = require("convert.old")
local old_names = require("convert.names")
local records = require("backlog.record")
local request = require("redis.request")
local sorted = require("redis.sorted")
local states = require("backlog.state")
local store = require("redis.store")

-- The lane's `place` follows, which puts the job before any that is still in a list.
local function park(lane, kind, entry)
  local job = entries.job(entry) or { arrived = now }
  local has_name, newer, newer_entry = old_names.take(lane, job)
  if newer then
    newer.renewed, newer.arrived, newer.recoveries = math.min(newer.arrived, now), job.arrived, job.recoveries
    job, entry = newer, newer_entry
  end
  job.arrived, job.priority = math.min(job.arrived, now), kind ~= "lane" and kind or nil
  job.settled = entries.asks(entry).settled
  lane.place = math.max(lane.place + 1, job.arrived * 1000)
  job.place = lane.place
  states.move(records.create(job, lane, entry), "parked")
  if has_name then names.give(lane, job) end
  old.spend(1, entry)
end

-- Returns whether the list is empty now.
local function drain(id, kind, name, large)
  if redis.call("TYPE", store.base .. name).ok ~= "list" then return true end
  local list = lists.open(name, large)
  while old.has_time() and lists.peek(list) do
    park(lanes.open(id), kind, lists.peek(list))
    lists.pop(list)
  end
  lists.save(list)
  return old.has_time()
end

-- Moves the first chunk into the head. Returns whether there was none.
local function load_chunk(id, list)
  local index = "chunks-" .. list .. ":" .. id
  local record = redis.call("TYPE", store.base .. index).ok == "zset" and sorted.first(index)
  if not record then return true end
  local chunk = chunks.parse(record)
  if not chunk then
    old.reply.unreadable = old.reply.unreadable + 1
    store.score(index, record, false)
  elseif request.chunk == record then
    local head = lists.open("head-" .. list .. ":" .. id)
    for position = 2, #ARGV do lists.push(head, ARGV[position]) end
    lists.save(head)
    chunks.remove({ id = id }, list, chunk)
  else
    old.reply.chunk = record
  end
  return false
end

-- One page of the stage. Returns whether there was any.
local function step()
  local noted, finished = redis.call("LRANGE", old.key("lists"), 0, old.STEP / 2), 0
  for _, stored in ipairs(noted) do
    local id, kind, list, large = unpack(cmsgpack.unpack(stored))
    local suffix = list .. ":" .. id
    local is_at_tail = drain(id, kind, "head-" .. suffix, large) and load_chunk(id, list)
    if not (is_at_tail and drain(id, kind, suffix, large)) then break end
    finished = finished + 1
    old.spend(1)
  end
  store.write({ "LTRIM", old.key("lists"), finished, -1 })
  return noted[1] ~= nil
end

return { step = step }

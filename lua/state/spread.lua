-- A list of `state.backlog` that has grown long, and is spread. Its entries are, in order, those of:
--   its head    the list `head-KIND:LANE`, from which jobs are taken
--   its chunks  in the index `chunks-KIND:LANE`
--   its tail    the list `KIND:LANE` itself, to which jobs are added
-- KIND is "lane", "high" and so on. The resume loop packs the front of the tail into chunks. A call that
-- finds the head short asks its caller to load the next chunk. Until that comes, an empty head is waiting.
--
-- The lane's record has `spread`, by kind, while a list has a head or chunks:
--   head       how many entries the head has
--   from, to   the numbers of the first job in chunks, and after the last
--   low        a head shorter than this is refilled
--   edition    set while the tail's front is being packed, and cleared if that front changes
--   loading    until when a process is trusted to be loading the next chunk
--   trouble    why the last try at that failed
local chunks = require("state.chunk")
local lists = require("store.list")
local moves = require("state.move")
local now = require("store.clock").now
local store = require("store.buffer")

-- Chunks of large jobs hold only one or two. The head has a few more, to last while the next loads.
local LOWEST = 8

local function head_name(lane, kind)
  return "head-" .. kind .. ":" .. lane.id
end

local function index_key(lane, kind)
  return store.base .. "chunks-" .. kind .. ":" .. lane.id
end

-- Makes an open list a spread one, with the state that the lane has for it or else with `state`.
local function attach(list, state)
  local record = list.lane.record
  record.spread = record.spread or {}
  record.spread[list.kind] = state or record.spread[list.kind]
  list.spread, list.index = record.spread[list.kind], index_key(list.lane, list.kind)
  list.head, list.chunk_at = lists.open(head_name(list.lane, list.kind), record.large), {}
end

local function detach(list)
  local record = list.lane.record
  record.spread[list.kind], list.spread = nil, nil
  if not next(record.spread) then record.spread = nil end
end

-- How many entries come before the tail.
local function ahead(list)
  return list.spread.head + list.spread.to - list.spread.from
end

local function is_waiting(list)
  return list.spread.head == 0 and list.spread.from < list.spread.to
end

-- Whether any list of the lane with this record is waiting.
local function is_stalled(record)
  for _, spread in pairs(record.spread or {}) do
    if is_waiting({ spread = spread }) then return true, spread.trouble end
  end
  return false
end

-- The first chunk; nil if there is none, or if it is gone from the index.
local function next_chunk(list)
  local from = list.spread.from
  if from == list.spread.to then return nil end
  list.chunk_at[from] = list.chunk_at[from] or chunks.holding(list.index, from)
  return list.chunk_at[from]
end

local function peek(list)
  if list.spread.head > 0 then return lists.peek(list.head) end
  return not is_waiting(list) and lists.peek(list) or nil
end

-- Takes the first entry. Without one, the second result may say how many of the list's are gone.
local function pop(list)
  local spread = list.spread
  if is_waiting(list) then return nil, 0 end
  if spread.head == 0 then
    spread.edition = nil
    return lists.pop(list)
  end
  local entry = lists.pop(list.head)
  local gone = entry and 1 or spread.head
  spread.head, list.flows = spread.head - gone, true
  return entry, gone
end

local function prepend(list, entry)
  table.insert(list.head.prepended, entry)
  list.spread.head = list.spread.head + 1
end

local function add_to_head(list, entry)
  table.insert(list.head.appended, entry)
  list.spread.head = list.spread.head + 1
end

-- Puts a chunk in the place of the tail's first entries, which this call has not touched.
local function add_chunk(list, chunk)
  local spread = list.spread
  if spread.from == spread.to then spread.low = math.max(chunk.jobs, LOWEST) end
  lists.skip(list, chunk.jobs)
  list.chunk_at[spread.to], spread.to, spread.edition = chunk, chunk.to, nil
  store.write({ "ZADD", list.index, string.format("%d", chunk.to), chunk.record })
end

-- Takes the first chunk out of the index, and has it deleted.
local function remove_chunk(list)
  local spread, chunk = list.spread, next_chunk(list)
  store.write({ "ZREM", list.index, chunk.record })
  moves.delete_soon(chunk.id)
  spread.from, spread.low, spread.loading, spread.trouble = chunk.to, math.max(chunk.jobs, LOWEST), nil, nil
  list.flows = true
end

-- A head that nothing is taken from stays short, so that a paused lane takes little room on its own node.
local function ask_for_chunk(list)
  local spread = list.spread
  if spread.from == spread.to or spread.head >= (list.flows and spread.low or 1) then return end
  moves.look_soon(list.lane)
  if (spread.loading or 0) > now then return end
  local chunk = next_chunk(list)
  if chunk then
    spread.loading = now + moves.PAUSE
    require("flow.report").add("loads", { list.lane.id, list.kind, chunk.record })
  else
    spread.trouble = "the index of its chunks is damaged"
  end
end

local function save(list)
  ask_for_chunk(list)
  lists.save(list.head)
  lists.save(list)
  if ahead(list) == 0 then detach(list) end
end

-- Saves a list under the names of `other`, which is empty and has been saved.
local function save_as(list, other)
  local spread, lane = list.spread, list.lane
  local has_head, has_tail = lists.peek(list.head), lists.peek(list)
  local has_index = spread.from < spread.to and (next_chunk(list) or redis.call("ZCARD", list.index) > 0)
  lists.save(list.head)
  lists.save(list)
  if has_head then store.write({ "RENAME", list.head.key, store.base .. head_name(lane, other.kind) }) end
  if has_index then store.write({ "RENAME", list.index, index_key(lane, other.kind) }) end
  if has_tail then store.write({ "RENAME", list.key, other.key }) end
  if ahead(list) > 0 then
    lane.record.spread[other.kind], spread.loading = spread, nil
    moves.look_soon(lane)
  end
  detach(list)
end

-- Where the stored entry at a position is: a list's key and the position there, or else a chunk and that there.
local function locate(list, position)
  local spread = list.spread
  if position < spread.head then return list.head.key, position end
  if position >= ahead(list) then return list.key, position - ahead(list) end
  local number = spread.from + position - spread.head
  local chunk = chunks.holding(list.index, number)
  return nil, chunk and number - chunk.from, chunk
end

-- The state that a list should have, going by what is stored; nil if it is not spread.
local function as_stored(list)
  local from, to = chunks.extent(index_key(list.lane, list.kind))
  local head = redis.call("LLEN", store.base .. head_name(list.lane, list.kind))
  return head + to - from > 0 and { head = head, from = from, to = to, low = LOWEST } or nil
end

return {
  attach = attach, detach = detach, index_key = index_key, ahead = ahead, is_waiting = is_waiting,
  is_stalled = is_stalled,
  next_chunk = next_chunk, peek = peek, pop = pop, prepend = prepend, add_to_head = add_to_head, add_chunk = add_chunk,
  remove_chunk = remove_chunk, save = save, save_as = save_as, locate = locate, as_stored = as_stored,
}

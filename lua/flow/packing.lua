-- Which backlogs are long enough to be packed into chunks.
local lists = require("store.list")
local store = require("store.buffer")

-- A list is long from this many bytes, going by its newest entry. `state.backlog` also asks for 100 jobs.
local LONG = 1024 * 1024

-- A shorter tail would not compress well.
local LEAST_TAIL = 16 * 1024

-- How many bytes of a list with `size` entries are worth packing, or nil.
local function worth(list, size)
  local tail = size - (list.spread and require("state.spread").ahead(list) or 0)
  if tail <= 0 or store.get("semaphores", "format") ~= "2" then return nil end
  local bytes = #(lists.last(list) or "")
  return size * bytes >= LONG and tail * bytes >= LEAST_TAIL and tail * bytes or nil
end

-- The lane's list that has most to pack, or nil.
local function choose(lane)
  local backlog, best, most = require("state.backlog"), nil, 0
  for _, list in ipairs(backlog.lists_of(lane)) do
    local size = backlog.length(list)
    local bytes = size >= backlog.FEWEST_TO_SPREAD and worth(list, size)
    if bytes and bytes > most then best, most = list, bytes end
  end
  return best
end

return { worth = worth, choose = choose }

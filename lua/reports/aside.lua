-- The jobs that are set aside in a group, or those of one of its workers or keys.
local jobs = require("reports.jobs")
local lanes = require("backlog.lane")
local limits = require("limits.limit")
local sorted = require("redis.sorted")
local store = require("redis.store")

-- The indexes of a key's lanes are merged, unless it has this many lanes.
local TOO_MANY_LANES = 50
-- About how many members of those indexes one page reads.
local MOST_READ = 1000

local function size_of(index)
  return redis.call("ZCARD", store.base .. index)
end

-- The sorted sets that have the jobs of a `key` and a `worker`, either of which may be nil, and whether they have
-- no others.
local function indexes_of(key, worker)
  if not (key or worker) then return { "aside" }, true end
  if (key or worker).extra.aside == nil then return {}, true end
  local of_key, list = key and lanes.of(key, TOO_MANY_LANES), {}
  if not of_key or #of_key >= TOO_MANY_LANES then
    return { "aside" }, not key and worker.extra.aside == size_of("aside")
  end
  for _, lane in ipairs(of_key) do
    local index = "aside:" .. lane.id
    if lane.worker == (worker or lane.worker) and size_of(index) > 0 then list[#list + 1] = index end
  end
  return list, true
end

-- A page of the jobs of the key in `limits` and of the `worker`, if those are given, whose turns are above `from`.
-- Others may be among them. The first page passes over up to `skip` jobs, if it can do that without reading them.
-- Returns {how many it passed over, records}.
local function page(request)
  local key = request.limits[1] and limits.open(request.limits[1])
  local indexes, is_exact = indexes_of(key, request.worker ~= "" and limits.open("w:" .. request.worker) or nil)
  local from, skipped = request.from, 0
  if from == 0 and request.skip > 0 and is_exact and #indexes == 1 then
    skipped = math.min(request.skip, size_of(indexes[1]))
    from = tonumber(redis.call("ZRANGE", store.base .. indexes[1], skipped - 1, skipped - 1, "WITHSCORES")[2]) or 0
  end
  local count, found = math.min(request.count, math.ceil(MOST_READ / math.max(#indexes, 1))), {}
  for _, index in ipairs(indexes) do
    for _, job in ipairs(sorted.range(index, from + 1, math.huge, count)) do found[#found + 1] = job end
  end
  table.sort(found, function(a, b) return a.score < b.score end)
  for i = #found, count + 1, -1 do found[i] = nil end
  return { skipped, jobs.scored(found, request.with_entries) }
end

return { page = page }

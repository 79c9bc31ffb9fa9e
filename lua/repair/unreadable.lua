-- Clears away what would fail every call that met it. The later steps treat it as deleted.
local findings = require("repair.findings")
local is_name = require("backlog.record").is_name
local now = require("redis.clock").now
local store = require("redis.store")

-- By a key's name, up to its first colon or hyphen.
local TYPES = {
  semaphores = "hash", jobs = "hash", entries = "hash", names = "hash", controls = "hash", versions = "hash",
  high = "list", lane = "list", low = "list", head = "list", changes = "list", call = "string",
  line = "zset", lanes = "zset", sorted = "zset", chunks = "zset", ready = "zset", running = "zset", aside = "zset",
  keys = "zset", waits = "zset", due = "zset",
}

-- A key of the wrong type may be somebody's data, so it is renamed and not deleted.
local function types(request)
  for _, name in ipairs(request.names) do
    local kind, key = name:match("^[^:-]*"), store.base .. name
    local found = redis.call("TYPE", key).ok
    if TYPES[kind] and found ~= "none" and found ~= TYPES[kind] then
      findings.note("a `" .. kind .. "` key of the wrong type",
        "whatever a key of the wrong type replaced. That key is kept, with `damaged:` in its name")
      if not request.look_only then
        redis.call("RENAME", key, string.format("%sdamaged:%d:", store.base, now) .. name)
      end
    end
  end
end

-- How many values a record of `semaphores` has, and how many of the first are numbers. Its last is a map.
local function shape_of(field)
  if field == "group" then return 9, 5 end
  if field:match("^l:") then return 12, 7 end
  if field:match("^r") then return 1, 0 end
  if field == "g" or field:match("^[wkn][:.]") then return 11, 9 end
end

local function has_shape(length, numbers, ...)
  for i = 1, numbers do
    if type((select(i, ...))) ~= "number" then return false end
  end
  return select("#", ...) >= length and type((select(length, ...))) == "table"
end

local function is_readable(name, field, stored)
  local length, numbers = 1, 0
  if name == "semaphores" then length, numbers = shape_of(field) end
  if not length or name == "jobs" and not is_name(field) and is_name(stored) then return true end
  return has_shape(length, numbers, cmsgpack.unpack(stored))
end

-- A page of `semaphores`, `jobs` or `controls`.
local function records(request)
  local page = findings.scan("HSCAN", 500)
  for i = 1, #page, 2 do
    local ok, readable = pcall(is_readable, request.name, page[i], page[i + 1])
    if not (ok and readable) then
      findings.note("an unreadable record in `" .. request.name .. "`", "whatever an unreadable record said")
      if not request.look_only then redis.call("HDEL", store.base .. request.name, page[i]) end
    end
  end
end

return { types = types, records = records }

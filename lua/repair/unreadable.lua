-- Clears away what would fail every call that met it. The later steps treat it as deleted.
local findings = require("repair.findings")
local now = require("store.clock").now
local request = require("store.request")
local store = require("store.buffer")

-- By a key's name, up to its first colon.
local TYPES = {
  semaphores = "hash", tickets = "hash", running = "hash", entries = "hash", keepers = "hash",
  names = "hash", newest = "hash",
  high = "list", low = "list", ["sifted-high"] = "list", ["sifted-low"] = "list",
  lane = "list", sifted = "list", changes = "list", call = "string",
  ring = "zset", ready = "zset", aside = "zset", voids = "zset", strays = "zset", leases = "zset",
  keys = "zset", waits = "zset", timers = "zset", asking = "zset", wake = "zset", unproven = "zset",
  moves = "zset", head = "list", chunks = "zset",
}

-- A key of the wrong type may be somebody's data, so it is renamed and not deleted.
local function types()
  for _, name in ipairs(request.names) do
    local kind = name:match("^(head)%-") or name:match("^(chunks)%-") or name:match("^[^:]*")
    local key = store.base .. name
    local found = redis.call("TYPE", key).ok
    if TYPES[kind] and found ~= "none" and found ~= TYPES[kind] then
      findings.note("a `" .. kind .. "` key of the wrong type",
        "whatever a key of the wrong type replaced. That key is kept, with `damaged:` in its name")
      local kept_as = string.format("%sdamaged:%d:", store.base, now) .. name
      if not request.look_only then redis.call("RENAME", key, kept_as) end
    end
  end
end

local function is_semaphore(id, stored)
  local sem = id:match("^[kn]:") and require("state.key_record").decode(stored) or cmsgpack.unpack(stored)
  for _, field in ipairs({ "parked", "ready", "running", "waiting", "width", "limit" }) do
    if type(sem[field]) ~= "number" then return false end
  end
  return true
end

local function is_readable(field, stored)
  if request.name ~= "semaphores" then return type((cmsgpack.unpack(stored))) == "table" end
  return not (field == "g" or field:match("^[wkn]:")) or is_semaphore(field, stored)
end

-- A page of `semaphores`, `tickets` or `running`.
local function records()
  local page = findings.scan("HSCAN", findings.PAGE)
  for i = 1, #page, 2 do
    local ok, readable = pcall(is_readable, page[i], page[i + 1])
    if not (ok and readable) then
      findings.note("an unreadable record in `" .. request.name .. "`", "whatever an unreadable record said")
      if not request.look_only then redis.call("HDEL", store.base .. request.name, page[i]) end
    end
  end
end

return { types = types, records = records }

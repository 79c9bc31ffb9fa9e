-- A module that the model test adds to the script that reads. It finds every job without the help of any count.
local entries = require("backlog.entry")
local records = require("backlog.record")
local room = require("scheduler.room")
local store = require("redis.store")

local function look()
  local jobs, chunks = {}, {}
  for _, name in ipairs(redis.call("HKEYS", store.base .. "jobs")) do
    local job = name:sub(1, 1) == "#" and records.open(name)
    if job then
      jobs[#jobs + 1] = {
        record = name, id = not job.bare and tonumber(job.id) or nil, lane = job.lane, state = job.state,
        holder = job.holder, confirmed = job.confirmed, copies = job.copies,
      }
    end
  end
  for _, key in ipairs(redis.call("KEYS", store.base .. "*:*")) do
    local part, kind, lane = key:sub(#store.base + 1):match("^(%a-)%-?(%f[%a]%a+):(.*)")
    local is_tier = kind == "high" or kind == "lane" or kind == "low"
    if is_tier and part == "chunks" then
      for _, record in ipairs(redis.call("ZRANGE", key, 0, -1)) do chunks[#chunks + 1] = { lane, kind, record } end
    elseif is_tier and part ~= "sorted" then
      for position, entry in ipairs(redis.call("LRANGE", key, 0, -1)) do
        local listed = { kind, part == "head" and part or "tail", position - 1, redis.sha1hex(entry) }
        jobs[#jobs + 1] = { id = tonumber(entries.job(entry).id), lane = lane, state = "parked", listed = listed }
      end
    end
  end
  return { jobs = jobs, chunks = chunks, window_full = room.is_window_full() }
end

return { look = look }

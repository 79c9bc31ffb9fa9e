-- For the tests: everything stored under the prefix ARGV[1], as sorted lines in which records are decoded.
local function show(value)
  if type(value) == "number" then return string.format("%.17g", value) end
  if type(value) ~= "table" then return string.format("%q", tostring(value)) end
  local fields = {}
  for field, inner in pairs(value) do fields[#fields + 1] = show(field) .. "=" .. show(inner) end
  table.sort(fields)
  return "{" .. table.concat(fields, ", ") .. "}"
end

local lines = {}
for _, key in ipairs(redis.call("KEYS", ARGV[1] .. ":*")) do
  local name, kind = key:match("}:(.*)") or key:sub(#ARGV[1] + 1), redis.call("TYPE", key).ok
  if kind == "hash" then
    local all = redis.call("HGETALL", key)
    for i = 1, #all, 2 do
      local is_record = all[i + 1]:find("^%d+$") == nil and name ~= "entries" and name ~= "keepers"
      local value = is_record and { cmsgpack.unpack(all[i + 1]) } or all[i + 1]
      lines[#lines + 1] = name .. " " .. all[i] .. " " .. show(value)
    end
  elseif kind == "string" then
    local last_call = { cmsgpack.unpack(redis.call("GET", key)) }
    last_call[2], last_call.hours = cmsgpack.unpack(last_call[2]), math.ceil(redis.call("TTL", key) / 3600)
    lines[#lines + 1] = name .. " " .. show(last_call)
  else
    local items = kind == "list" and redis.call("LRANGE", key, 0, -1) or redis.call("ZRANGE", key, 0, -1, "WITHSCORES")
    lines[#lines + 1] = name .. " " .. table.concat(items, " ")
  end
end
table.sort(lines)
return lines

-- Empty tables with room for eight values. Growing a table from nothing costs Lua more than filling it does.
local function list()
  return { nil, nil, nil, nil, nil, nil, nil, nil }
end

local function map()
  return { _ = nil, _ = nil, _ = nil, _ = nil, _ = nil } -- luacheck: ignore 314
end

return { list = list, map = map }

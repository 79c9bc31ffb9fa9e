-- The layers that replace a rule's limit. Each is {limit, ends, by}, and has its own end.
--
-- They are kept in `layers`. The topmost is copied to `override` and `override_until`, which are
-- all that the rest of the code reads, and all that the first release knows.
local now = require("store.clock").now

-- From the top: an operator's pause, an operator's limit, and a refresh of a limit that has no function.
local ORDER = { "pause", "limit", "refresh" }

local function topmost(layers)
  for _, name in ipairs(ORDER) do
    if layers[name] then return layers[name] end
  end
end

local function is_over(control)
  return control.ends ~= nil and control.ends <= now
end

-- Stores these layers, without those whose time is up.
local function store(sem, layers)
  for _, name in ipairs(ORDER) do
    if layers[name] and is_over(layers[name]) then layers[name] = nil end
  end
  local top = topmost(layers)
  sem.layers, sem.override, sem.override_until = top and layers, top and top.limit, top and top.ends
end

-- A semaphore's layers. Where `override` is not the topmost, the first release has changed it, and that stands.
local function layers_of(sem)
  local layers = sem.layers or {}
  local top = topmost(layers)
  if not sem.override then return top and is_over(top) and layers or {} end
  if top and top.limit == sem.override and top.ends == sem.override_until then return layers end
  local found = { limit = sem.override, ends = sem.override_until }
  if sem.override ~= 0 then return { limit = found } end
  layers.pause = found
  return layers
end

local function expire(sem)
  store(sem, layers_of(sem))
end

return { ORDER = ORDER, store = store, expire = expire }

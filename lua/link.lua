-- How the modules in the folders become one script. Redis defines a script's functions anew on each call, so each
-- module is a branch of the one function `run_module`, which costs nothing until a call needs it.
local modules, run_module = {}, nil

local function require(name)
  local module = modules[name]
  if not module then
    module = run_module(name)
    modules[name] = module
  end
  return module
end

local ON_DEMAND = {
  __index = function(stand_in, field)
    stand_in[field] = require(stand_in[1])[field]
    return rawget(stand_in, field)
  end,
}

-- As `require`, but the module is run only when one of its fields is first used.
local function on_demand(name)
  return modules[name] or setmetatable({ name }, ON_DEMAND)
end

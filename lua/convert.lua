-- One step of the conversion from storage formats 1 and 2. `CHANGELOG.md` says what it keeps.
--
-- A step is whole or not at all, and how far the work has come is in Redis. So the caller may die between any two
-- steps, and several callers share the work. A request with `fleet` names a function of `convert.fleet`. Any other
-- is for a group, and `convert.old` has its fields.
local fence = require("convert.fence")
local request = require("redis.request")
local stages = require("convert.stages")

if request.fleet then return exported("convert.fleet." .. request.fleet)(request) end

local format = redis.pcall("HGET", KEYS[1], "format")
if format == fence.CONVERTING then return stages.step() end
return fence.close(format)

-- What a call tells its caller, besides the results of its operations. Each list is there once it has an item.
--   events   {kind, lane, job id, detail}, for logs and metrics
--   stale    the positions of the operations whose answers came from before a refresh
--   pushes   the copies to push, in order
--   depths   {worker, queue} for each job queue to measure
--   loads    {lane, kind, record} for each chunk to load
local reply = {}

function reply.add(name, item)
  local list = reply[name] or {}
  list[#list + 1], reply[name] = item, list
end

return reply

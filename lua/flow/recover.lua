-- Returns a job that the runner lost to the front of its lane, as often as its rule allows.
local entries = require("state.entry")
local limits = require("state.limit")

return function(lane, entry, copy)
  local header = entries.header(entry)
  if header and header.recoveries < (limits.rule(lane.worker).recover or 0) then
    require("state.backlog").prepend(lane, entries.with(entry, header.parked_at, header.recoveries + 1))
    require("flow.report").add("events", { "recovered", lane.id, copy, "" })
  else
    require("flow.aside").add_entry(lane, entry, "recoveries_used")
  end
end

-- The copies that the caller is to push.
local report = require("flow.report")

-- How a copy goes, as the caller reads it. To the last is added the number of the group's other ready jobs.
local NEW, RESUMED, RESUMED_AT_FRONT = 0, 1, 2

-- A larger entry would hold up the call, so the caller is told where to fetch it.
local LARGEST_SENT = 256 * 1024

local by_copy = {}

-- `name` is the ticket's. An entry that the caller has just sent is given as its position in ARGV,
-- and not sent back.
local function send(copy, name, ticket, entry, resumed)
  if type(entry) == "string" and #entry > LARGEST_SENT then entry = { name, #entry } end
  report.add("copies", copy)
  local how = ticket.front and RESUMED_AT_FRONT + require("state.group").ready - 1 or resumed and RESUMED
  by_copy[copy] = { lane = ticket.lane, entry = entry, how = how }
end

-- Takes a copy back if it is this call's. Returns whether it was.
local function withdraw(copy)
  local was_here = by_copy[copy] ~= nil
  by_copy[copy] = nil
  return was_here
end

local function add_to(reply)
  for _, copy in ipairs(report.copies) do
    local push, length = by_copy[copy], #reply
    if push then
      reply[length + 1], reply[length + 2], reply[length + 3] = copy, push.lane, push.entry
      reply[length + 4], by_copy[copy] = push.how or NEW, nil
    end
  end
end

return { send = send, withdraw = withdraw, add_to = add_to }

-- A job that has its slots starts: it pays its cost to every rate, and becomes a holder's.
local group = require("state.group")
local holders = require("state.holder")
local rate_of = require("state.limit").rate

-- A debt can take the tokens of jobs that are ready, which the review then sends back.
local function spend(sem, cost, resumed)
  require("state.rate").spend(sem, cost, resumed)
  if cost > 1 then require("state.semaphore").review(sem, true) end
end

-- A negative cost is a refund.
local function pay(lane, cost, resumed)
  if rate_of(group) then spend(group, cost, resumed) end
  if rate_of(lane.worker) then spend(lane.worker, cost, resumed) end
  if rate_of(lane.key) then spend(lane.key, cost, resumed) end
end

-- `entry` is given if the rule has it kept, `asks` if the job has any, and `ticket` if it was ready.
-- Returns its place, or {place, kept, waited, back_offs} if there is more to say.
local function job(lane, copy, entry, asks, ticket)
  pay(lane, asks and asks.cost or ticket and ticket.cost or 1, ticket ~= nil)
  local name = asks and asks.name or ticket and ticket.name
  if name then require("state.name").started(lane, name, copy) end
  local place = holders.add(lane, copy, entry)
  if not (entry or ticket and (ticket.waited or ticket.back_offs)) then return place end
  return { place = place, kept = entry and true or nil, waited = ticket and ticket.waited,
    back_offs = ticket and ticket.back_offs }
end

return { pay = pay, job = job }

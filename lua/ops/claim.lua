-- A consumer has taken jobs of one lane from the queue, and asks whether they may start.
--   lane, ruled, answers  as for `submit`
--   copies       one for each job: its own if `stamped`, and otherwise the name under which the
--                consumer would put it back
--   entry        the position in ARGV of the one job's entry. Most claims come without
--   holder       given if the claim has been granted before, but so long ago that the lease may be gone.
--                That grant has used up the job's ticket
--   unheard      an earlier claim was given up, and may have used up the ticket too
--   key_failure  why the job's key, or something that it asks for, could not be computed
--   asks         what the jobs ask for, as in an entry
--   retry        they have run before, and so are nobody's duplicates
-- Returns for each job: its place among the call's holders, as `flow.start` gives it, and with its `lane`
-- if that is not the one that was asked for; {duplicate = id}; "held" if `holder` still stands; "parked",
-- "dropped", "void", "set_aside" or "out_of_memory"; "undeclared" or "needs_entry"; or "again" for a ticket
-- over a limit, which the next call will have voided or made room for.
local admit = require("flow.admit")
local group = require("state.group")
local holders = require("state.holder")
local lanes = require("state.lane")
local limits = require("state.limit")
local request = require("store.request")
local start = require("flow.start").job
local store = require("store.buffer")

local function claim_ticket(lane, copy, asks, name, ticket)
  local lack = require("state.semaphore").lack
  if lack(lane.key, 0) or lack(lane.worker, 0) or lack(group, 0) then
    group.shrink = group.shrink or "+inf"
    return "again"
  end
  local entry = limits.rule(lane.worker).recover and store.get("entries", name)
  require("flow.ticket").close(name, ticket, copy)
  local result = start(lane, copy, entry, asks, ticket)
  if group.parked > 0 and not ticket.front then require("flow.front").earn() end
  return result
end

-- A job that the gate has `accepted` before may have to be admitted anew, but is never turned away.
local function claim_as_newcomer(op, lane, copy, entry, failure, accepted, at_front)
  if failure then return require("flow.turn_away").set_aside(lane, copy, entry, accepted, failure) end
  if not admit.let_in(lane, "start") then
    return require("flow.turn_away").park(lane, copy, entry, accepted, at_front)
  end
  local keeps = limits.rule(lane.worker).recover
  if keeps and not entry then return require("flow.turn_away").ask_for_entry(lane) end
  return start(lane, copy, keeps and entry, op.asks)
end

local function claim(op, lane, copy)
  local entry, failure = op.entry and ARGV[op.entry], op.key_failure
  local ticket, name
  if op.stamped or op.holder then ticket, name = require("flow.ticket").find(copy) end

  if not ticket then
    if lane.wants_entries then return "needs_entry" end
    -- A copy that comes again was put back, so its last holder's death must not bring it back as well.
    local keeper = op.stamped and store.get("keepers", copy)
    if keeper and not entry then return require("flow.turn_away").ask_for_entry(lane) end
    if keeper then store.put("entries", keeper, false) end
    local returns = op.holder or op.unheard
    local accepted = returns or keeper
    if lane.worker.flags and not accepted and require("state.flag").dropping(lane.worker) then
      return require("flow.turn_away").drop(lane)
    end
    local is_new = op.asks and op.asks.name and not (op.stamped or op.retry or op.holder)
    return is_new and require("flow.duplicate").of_newcomer(lane, op.asks.name, copy, entry)
      or claim_as_newcomer(op, lane, copy, entry, failure, accepted, returns)
  elseif ticket.void then
    require("flow.void").left_queue(copy)
    return "void"
  end

  local replaced = ticket.name and require("flow.duplicate").of_ticket(copy, name, ticket)
  if replaced then return replaced end

  -- The consumer's rule knows the key best. Where it has none to give, the ticket's stands.
  if not op.ruled or failure and ticket.lane:find("\t", 1, true) then lane, failure = lanes.open(ticket.lane), nil end
  local result
  if ticket.lane == lane.id and not ticket.aside and not failure then
    result = claim_ticket(lane, copy, op.asks, name, ticket)
  else
    entry = store.get("entries", name) or entry
    if entry and op.asks then entry = require("state.entry").with_asks(entry, op.asks) end
    require("flow.ticket").close(name, ticket, copy)
    result = claim_as_newcomer(op, lane, copy, entry, failure, true, ticket.aside)
  end
  if lane.id == op.lane or type(result) == "string" then return result end
  if type(result) == "number" then result = { place = result } end
  result.lane = lane.id
  return result
end

return function(op, position)
  if op.holder and store.get("running", op.holder) then
    holders.extend(op.holder)
    return { "held" }
  end
  local lane, results = lanes.open(op.lane), {}
  local undeclared = admit.undeclared(lane, op)
  if not undeclared then
    group.runner, group.lease = request.runner or group.runner, request.lease
    if op.answers then admit.take_answers(lane, op.answers, position) end
  end
  for i, copy in ipairs(op.copies) do results[i] = undeclared and "undeclared" or claim(op, lane, copy) end
  return results
end

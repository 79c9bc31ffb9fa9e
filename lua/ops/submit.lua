-- A producer enqueues jobs of one lane. The first become ready while there is room, and the next park.
--   lane          their lane
--   ruled         whether the caller has a rule for the worker
--   answers       what its limit functions say, if it has any
--   entry, count  the position in ARGV of the first job's entry, and how many there are
--                 A job with a name comes alone
-- Returns {ready, parked, rest}, where `rest` says what became of any others: "dropped",
-- "backlog_full" or "out_of_memory"; or that they are to come again: "undeclared" or "again"; or
-- {duplicate = the id of the job that will run}.
local admit = require("flow.admit")
local entries = require("state.entry")
local group = require("state.group")
local issue = require("flow.issue")
local lanes = require("state.lane")
local limits = require("state.limit")
local overflow = require("flow.overflow")
local report = require("flow.report")
local request = require("store.request")

-- A caller sends more jobs than this only when it expects them to park. If there is room after all,
-- those past it park for a moment, and the next calls resume them; unless parking could lose them.
local MOST_READY = 128

local function submit(lane, first, count)
  local may_wait = not limits.rule(lane.worker).discard and overflow.room_to_park(lane, count, true) == count
  local most = may_wait and math.min(count, MOST_READY - #(report.copies or "")) or count
  local ready = 0
  while ready < most and not request.out_of_memory and admit.let_in(lane, "queue") do
    local entry = ARGV[first + ready]
    issue(lane, entry, entries.header(entry), { argument = first + ready })
    ready = ready + 1
  end
  if ready == count then return ready, 0 end
  local parked, rest = overflow.room_to_park(lane, count - ready, true)
  if parked > 0 then require("state.backlog").append(lane, ARGV, first + ready, first + ready + parked - 1) end
  return ready, parked, rest
end

local function as_duplicate(lane, name, entry)
  local names = require("state.name")
  local survivor, replaces = names.rival(lane, name, entries.header(entry).job_id)
  if replaces and request.out_of_memory then return { ready = 0, parked = 0, rest = "out_of_memory" } end
  if replaces then survivor = names.replace(lane, name, entry) end
  return survivor and { ready = 0, parked = 0, rest = { duplicate = survivor } }
end

return function(op, position)
  local lane = lanes.open(op.lane)
  if admit.undeclared(lane, op) then return { ready = 0, parked = 0, rest = "undeclared" } end
  if lane.wants_entries then return { ready = 0, parked = 0, rest = "again" } end
  group.runner = request.runner
  if op.answers then admit.take_answers(lane, op.answers, position) end

  local ready, parked, rest = 0, 0, "dropped"
  if not (lane.worker.flags and require("state.flag").dropping(lane.worker)) then
    local name = entries.asks(ARGV[op.entry]).name
    local duplicate = name and as_duplicate(lane, name, ARGV[op.entry])
    if duplicate then return duplicate end
    ready, parked, rest = submit(lane, op.entry, op.count)
  end
  if rest == "dropped" then overflow.count_dropped(lane, op.count - ready - parked) end
  return { ready = ready, parked = parked, rest = rest }
end

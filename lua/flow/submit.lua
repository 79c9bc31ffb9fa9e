-- A caller sends more jobs than this only when it expects them to park. If there is room after all,
-- those past it park for a moment, and the next calls resume them; unless parking could lose them.
local MOST_READY = 192

-- {"submit", lane, ruled, answers, first, count}: the entries ARGV[first], ... are new jobs of
-- one lane. The first become ready while there is room, and the next park.
-- Returns {how many are ready, how many parked, what became of the rest}.
function ops.submit(op, position)
  local lane, first, count = lanes.get(op[2]), op[5], op[6]
  if admit.undeclared(lane, op[3]) then return "undeclared" end
  group.runner = request.runner
  admit.answers(lane, op[4], position)

  local ready, parked, rest = 0, 0, "dropped"
  if not limits.dropping(lane.path[WORKER]) then
    local may_wait = not limits.rule(lane.path[WORKER]).discard and admit.room_to_park(lane, count, true) == count
    local most = may_wait and math.min(count, MOST_READY - #outbox) or count
    while ready < most and not request.out_of_memory and admit.may_pass(lane, QUEUE) do
      local entry = ARGV[first + ready]
      local _, _, job_id, queue = entries.header(entry)
      tickets.issue(lane, entry, job_id, queue, false)
      ready = ready + 1
    end
    parked, rest = admit.room_to_park(lane, count - ready, true)
    if parked > 0 then lanes.append(lane, ARGV, first + ready, first + ready + parked - 1) end
  end
  if rest == "dropped" and ready + parked < count then admit.count_dropped(lane, count - ready - parked) end
  return { ready, parked, rest or "done" }
end

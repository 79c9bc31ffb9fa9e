-- Discarding jobs, and replaying those that are set aside. Each operation returns {cleared = how many jobs}.
local back = require("handover.back")
local lanes = require("backlog.lane")
local lists = require("redis.list")
local parked = require("backlog.parked")
local records = require("backlog.record")

-- Discards the `jobs`, each {record's name, job id}, that are still in that `state` and have that id. With `replay`,
-- parks them instead, unless their entries could not be decoded.
local function by_record(op)
  local count = 0
  for _, wanted in ipairs(op.jobs) do
    local job = records.open(wanted[1])
    if job and job.state == op.state and (job.id or "") == wanted[2]
      and not (op.replay and job.reason == "undecodable") then
      (op.replay and back.replay or back.discard)(job)
      count = count + 1
    end
  end
  return { cleared = count }
end

-- Discards the entries between the positions `from` and `to` whose SHA-1 is among the `doomed`, from the "head" or
-- the "tail" of a `lane`'s tier of this `kind`. Returns "again" if this call has moved that list already.
local function by_entry(op)
  local lane, doomed = lanes.open(op.lane), {}
  local tier = parked.tier_of(lane, op.kind)
  local list = parked.list_of(lane, op.part == "head" and "head-" .. op.kind or op.kind)
  if not lists.is_untouched(list) then return "again" end
  for _, digest in ipairs(op.doomed) do doomed[digest] = true end
  local count = lists.discard(list, op.from, op.to, doomed)
  if count > 0 then parked.removed(lane, tier, op.part, math.min(count, tier.listed)) end
  return { cleared = count }
end

return { by_record = by_record, by_entry = by_entry }

-- The ends of a claim in which its job does not start, and the gate takes or drops it.
local backlog = require("state.backlog")
local overflow = require("flow.overflow")
local request = require("store.request")
local voids = require("flow.void")

-- The gate now has the job, but the consumer may never hear so and put its copy back. That copy
-- is void until the consumer says that it has seen this reply.
local function taken(copy, entry, outcome)
  voids.mark_spent(copy, entry, true)
  return outcome
end

local function drop(lane)
  overflow.count_dropped(lane, 1)
  return "dropped"
end

-- The claim came without its entry, and must come again with it. So must the later newcomers
-- of its lane in this call, or they would overtake it.
local function ask_for_entry(lane)
  lane.wants_entries = true
  return "needs_entry"
end

-- A job that the gate has `accepted` before is taken even by a full Redis, and is no overflow.
local function set_aside(lane, copy, entry, accepted, failure)
  if request.out_of_memory and not accepted then return "out_of_memory" end
  if not entry then return ask_for_entry(lane) end
  taken(copy, entry)
  require("flow.aside").add_entry(lane, entry, "key_failed", failure)
  return "set_aside"
end

local function park(lane, copy, entry, accepted, at_front)
  if not accepted then
    local room, otherwise = overflow.room_to_park(lane, 1, false)
    if room == 0 then return otherwise == "dropped" and drop(lane) or otherwise end
  end
  if not entry then return ask_for_entry(lane) end
  if at_front then backlog.prepend(lane, entry) else backlog.append(lane, { entry }, 1, 1) end
  return taken(copy, entry, "parked")
end

return { drop = drop, ask_for_entry = ask_for_entry, set_aside = set_aside, park = park }

-- One step of a repair. It looks at a page of a group's state and mends it in the same script, so a
-- fleet may be at work between steps. A step that finds nothing writes nothing, and any may be repeated.
--
--   topic, step   a file in `repair/`, and the function there
--   name, cursor  the hash or sorted set to scan, and how far the scan has come
--   names         for the steps that do not scan, the group's keys to look at
--   format        the fleet's storage format, in case the group has lost its own
--   look_only     report, and change nothing
--
-- Returns the MessagePack map in `repair.findings`.
local findings = require("repair.findings")
local request = require("store.request")
local store = require("store.buffer")

-- Until what is unreadable is out of the way, the group cannot be opened.
local opens = request.topic ~= "unreadable"
local refusal = (opens or redis.call("TYPE", KEYS[1]).ok == "hash") and store.begin({}, opens and not request.look_only)
if refusal then return refusal end

require("repair." .. request.topic)[request.step]()

if opens and next(findings.reply.faults) and not request.look_only then
  if request.format == 2 and store.get("semaphores", "format") ~= "2" then require("flow.upgrade")() end
  require("state.group").damaged_at = require("store.clock").now -- see `state.name`
  -- This script pushes nothing, so the scheduler leaves what may now start to the next call that can.
  require("flow.schedule").finish()
  require("flow.report").timers_moved = true
  require("flow.save")()
  refusal = store.commit()
end
return refusal or cmsgpack.pack(findings.packed())

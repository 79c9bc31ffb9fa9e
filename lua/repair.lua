-- One step of a repair. It looks at a page of a group's state and mends it in the same script, so a fleet may be at
-- work between steps. A step that finds nothing writes nothing, and any may be repeated.
--
--   step           a file and a function in it, such as "repair.jobs.records"
--   name, cursor   the hash or sorted set to scan, and how far the scan has come
--   names          for the steps that do not scan, the group's keys or the records to look at
--   look_only      report, and change nothing. That is `jobgate doctor`
--
-- Returns the MessagePack map of `repair.findings`.
local findings = require("repair.findings")
local request = require("redis.request")
local resume = require("handover.resume")
local save = require("scheduler.save")
local store = require("redis.store")

-- Until what is unreadable is out of the way, the group cannot be opened.
local opens = not request.step:find("^repair%.unreadable")
local refusal = (opens or redis.call("TYPE", KEYS[1]).ok == "hash") and store.begin(opens and not request.look_only)
if refusal then return refusal end

exported(request.step)(request)
if opens and next(findings.reply.faults) and not request.look_only then
  -- This script pushes nothing, so what may now start is left to the next call that can.
  resume.finish()
  save.all()
  refusal = store.commit()
end
return refusal or cmsgpack.pack(findings.packed())

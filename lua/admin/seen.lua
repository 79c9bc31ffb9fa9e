-- Telling whether a limit's controls are still those that an operator saw.
local controls = require("limits.controls")
local limits = require("limits.limit")

local NO_RATE = {}

-- A digest of a limit's controls, and of whether it is stopped; empty if it has neither. What moves by itself is left
-- out: a health signal, a ramp's steps, a function's answer and a hold that has an end.
local function version(limit)
  local extra = limit.extra
  local parts = { extra.hold and not extra.hold.ends and "stopped" or nil }
  for _, control in ipairs(extra.controlled and controls.read(limit.id) or {}) do
    local rate = control.rate or NO_RATE
    parts[#parts + 1] = control.kind ~= "health" and cmsgpack.pack(controls.subject(control), control.ends,
      control.by and control.by.at, control.limit, control.allow, control.weight, control.depth, rate.count,
      rate.period, rate.burst) or nil
  end
  return parts[1] and redis.sha1hex(table.concat(parts)):sub(1, 16) or ""
end

-- Whether a `note` says that its author has `seen` {a limit's id, a version} that is no longer that limit's.
local function is_outdated(note)
  return note.seen ~= nil and version(limits.open(note.seen[1])) ~= note.seen[2]
end

return { version = version, is_outdated = is_outdated }

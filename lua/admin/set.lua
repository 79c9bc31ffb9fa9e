-- Setting and ending controls. `limits.controls` says how they are kept.
local changes = require("admin.changes")
local controls = require("limits.controls")
local group = require("limits.group")
local holds = require("limits.hold")
local limits = require("limits.limit")
local now = require("redis.clock").now
local seen = require("admin.seen")
local versions = require("admin.versions")

-- What a strained and a failing health signal leave of a limit, and how it comes back.
local KEPT_SHARE, STEPS_TO_RECOVER, SILENT_PERIODS = { 0.8, 0.5 }, 20, 3
-- For how long a process may remember an answer, if the group's rule is from a process that has no function.
local LONGEST_MEMO = 3600000

local function store(limit, list)
  controls.write(limit.id, list)
  limit.extra.controlled = true
  limits.review(limit, true)
end

-- A limit's controls for people to read, with the refresh of a function's answer.
local function describe(limit)
  local list, extra = {}, limit.extra
  for _, control in ipairs(extra.controlled and controls.read(limit.id) or {}) do
    control.allow = controls.allowed(control)
    if control.kind ~= "health" then table.insert(list, 1, control) end
  end
  if extra.refreshed and limit.rule.dynamic then
    list[#list + 1] = { kind = "refresh", limit = extra.answer, by = extra.refreshed.at and extra.refreshed or nil }
  end
  return list
end

-- Takes the controls that are `unwanted` out of a list. Returns whether there were any.
local function remove(list, unwanted)
  local before = #list
  for i = #list, 1, -1 do
    if unwanted(list[i]) then table.remove(list, i) end
  end
  return #list < before
end

local function says_the_same(a, b)
  local same_rate = not a.rate
    or a.rate.count == b.rate.count and a.rate.period == b.rate.period and a.rate.burst == b.rate.burst
  return same_rate and a.kind == b.kind and a.kind ~= "ramp" and a.limit == b.limit and a.allow == b.allow
    and a.weight == b.weight and a.depth == b.depth
end

-- A control with an end lies over one without, and replaces one with. A stop is never shortened.
local function add(list, control)
  local subject = controls.subject(control)
  local top = controls.topmost(list)[subject]
  if top and says_the_same(top, control) then
    local is_stop = control.kind == "pause" or control.kind == "defer"
    if not top.ends and (is_stop or not control.ends) or is_stop and (control.ends or math.huge) <= (top.ends or 0) then
      return false
    end
  end
  if control.kind == "ramp" then controls.begin_ramp(control, list) end
  local lies_over = control.ends and control.kind ~= "ramp"
  remove(list, function(other)
    return controls.subject(other) == subject and not (lies_over and (not other.ends or other.kind == "ramp"))
  end)
  list[#list + 1] = control
  return true
end

-- The limit outlasts every answer that a process may remember from before this.
local function refresh_answer(limit, list, control)
  local extra = limit.extra
  remove(list, function(other) return other.kind == "refresh" end)
  group.generation = math.max(group.generation + 1, now)
  extra.answer, extra.refreshed, extra.generation = control.limit, control.by, group.generation
  extra.keep_until = math.max(extra.keep_until or 0, now + (group.rule.answers_last or LONGEST_MEMO))
  return true
end

local function clear(limit, list, subjects)
  local wanted, top = {}, controls.topmost(list)
  for _, subject in ipairs(subjects) do wanted[subject] = true end
  -- With nothing above it, a refresh to 0 counts as a pause.
  if wanted.pause and not (top.pause or top.limit) and top.refresh and top.refresh.limit == 0 then
    wanted.refresh = true
  end
  local was_held = wanted.hold and holds.lift(limit)
  return remove(list, function(control) return wanted[controls.subject(control)] end) or was_held or false
end

-- Sets a `control` on a `limit` for as long as it `lasts`, or else ends those whose subjects are in `clear`. `note`
-- says who does it, as in `admin.changes`, and without a `what` is not entered there. Nor is one that changes nothing.
-- Returns {set = {changed}}, or "refused" if the note's author has not seen the present controls.
local function set(op)
  if seen.is_outdated(op.note) then return "refused" end
  local limit, control, note = limits.open(op.limit), op.control, op.note
  local list = controls.read(limit.id)
  local changed
  if control then
    control.ends, control.by = op.lasts and now + op.lasts, { at = now, who = note.who, why = note.why }
    local is_answer = control.kind == "refresh" and limit.rule.dynamic
    changed = is_answer and refresh_answer(limit, list, control) or add(list, control)
  else
    changed = clear(limit, list, op.clear)
  end
  local depth = limit.extra.depth
  store(limit, list)
  -- The queues are measured against a new `max_queue_depth` at once.
  for _, id in ipairs(depth ~= limit.extra.depth and versions.workers() or {}) do
    limits.open(id).extra.sample_at = nil
  end
  if changed and note.what then changes.enter(op) end
  return { set = { changed = changed } }
end

local function next_health_limit(health, worker, floor)
  local ceiling = controls.ceiling(worker, (limits.own(worker)))
  if health.worst > 0 then
    return math.max(floor, math.floor(math.min(health.limit or ceiling, ceiling) * KEPT_SHARE[health.worst]))
  end
  local raised = health.limit and health.limit + math.ceil(ceiling / STEPS_TO_RECOVER)
  return raised and raised < ceiling and raised or nil
end

-- One process's `reading` of a `worker`'s health signal: 0 healthy, 1 strained or 2 failing. However many report,
-- the limit moves once in each `period`, by the worst reading since it last did, and not below the `floor`.
local function report_health(op)
  local worker = limits.open("w:" .. op.worker)
  local list = controls.read(worker.id)
  local health = controls.topmost(list).health
  if not health then
    health = { kind = "health", worst = 0, decide_at = now }
    list[#list + 1] = health
  end
  health.worst, health.ends = math.max(health.worst, op.reading), now + SILENT_PERIODS * op.period
  if health.decide_at <= now then
    health.limit = next_health_limit(health, worker, op.floor)
    health.worst, health.decide_at = 0, now + op.period
  end
  store(worker, list)
  return "done"
end

return { store = store, describe = describe, set = set, health = report_health }

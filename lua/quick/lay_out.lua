-- Lays out the record of a group or a worker so that the short path can use it without decoding it.
--
-- The record stays one MessagePack map, which every reader decodes to the same fields. In order, it has:
--   a map32 header   `cmsgpack` never writes one for so few fields, so it marks the layout
--   the facts        an array of what the short path needs to know, as a key whose value is nil, which
--                    decoding drops. The first two are the layout's version and the bytes to skip
--   the fields that the short path leaves alone
--   the counts that it changes, in a fixed order and as doubles, so that `struct` reads them at once
--   the other fields that it changes, which may be nil
--
-- Any other code that writes the record encodes it afresh, and so ends the layout. The facts cannot go
-- stale, and the lists below are checked again. A field that is not on them sends the call to `call.lua`,
-- so a new field is safe until it is added here. A change to the layout needs a new version.
local pack = cmsgpack.pack

local LAYOUT = 1
local DEFAULT_WINDOW = 1000 -- as in `flow.room`

-- Whether `record` is a table with no field but the `allowed`.
local function has_only(record, allowed)
  if type(record) ~= "table" then return false end
  for field in pairs(record) do
    if not allowed[field] then return false end
  end
  return true
end

-- Whether the limit is simply what the rule, or its function, says. A rule that is not signed may have to give way.
local function follows_rule(sem)
  if not sem.rule.signed then return false end
  if sem.rule.dynamic then return sem.limit == sem.answer end
  return sem.limit == (sem.rule.limit or -1)
end

-- `counts` and `changing` name the last two parts, and the other arguments are the facts.
local function lay_out(record, counts, changing, ...)
  local last, fields = {}, 1 + #counts + #changing
  for i, field in ipairs(counts) do
    last[i], record[field] = pack(field) .. struct.pack(">Bd", 0xcb, record[field]), nil
  end
  for i, field in ipairs(changing) do last[#counts + i], record[field] = pack(field, record[field]), nil end
  local others = { pack(nil) }
  for field, value in pairs(record) do others[#others + 1], fields = pack(field, value), fields + 1 end
  others = table.concat(others)
  return string.char(0xdf, 0, 0, 0, fields, 0xdc, 0, 2 + select("#", ...)) .. pack(LAYOUT, #others, ...) .. others
    .. table.concat(last)
end

-- Each of these returns the record laid out, or nil if it is not plain.
local function group(stored)
  local record = cmsgpack.unpack(stored)
  local plain = has_only(record, {
    parked = true, ready = true, running = true, waiting = true, width = true, limit = true, answer = true,
    rule = true, workers = true, runner = true, lease = true, aside = true, lost = true, turn = true,
    generation = true, calls = true, seen = true, grace_until = true, next_beat = true, next_timer = true,
    next_void = true, window_full = true, job_time = true, front_credit = true, damaged_at = true,
  }) and has_only(record.rule, {
    limit = true, dynamic = true, until_answered = true, keys = true, window = true, ask_every = true,
    answers_last = true, signed = true, carried = true,
  }) and has_only(record.rule.keys, { limit = true, dynamic = true, until_answered = true, carried = true })
  if not (plain and follows_rule(record) and record.lease and record.workers) then return nil end

  local keys, has_one_worker = record.rule.keys, not next(record.workers, (next(record.workers)))
  return lay_out(record,
    { "parked", "ready", "running", "width", "turn", "calls", "seen" }, { "job_time", "front_credit" },
    record.limit, record.answer, record.waiting, not keys.dynamic and (keys.limit or -1),
    record.rule.window or DEFAULT_WINDOW, record.window_full, has_one_worker, record.runner, record.lease,
    record.generation, record.next_beat, record.next_timer, record.next_void)
end

local function worker(stored)
  local record = cmsgpack.unpack(stored)
  local plain = has_only(record, {
    parked = true, ready = true, running = true, waiting = true, width = true, limit = true, answer = true,
    rule = true, served = true, delegate = true, dropped = true, voided = true,
  }) and has_only(record.rule, {
    limit = true, dynamic = true, until_answered = true, ceiling = true, mapped = true, discard = true,
    max_back_offs = true, keyless = true, signed = true, carried = true,
  })
  if not (plain and follows_rule(record)) or record.rule.discard then return nil end

  return lay_out(record, { "parked", "ready", "running", "width" }, { "served", "delegate" },
    record.limit, record.answer, record.waiting)
end

return { group = group, worker = worker }

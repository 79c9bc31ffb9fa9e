-- `max_queue_depth`: a worker's backlog drains only on credit from a recent sample of its job queue.
local group = require("state.group")
local now = require("store.clock").now

local SAMPLE_EVERY = 500

local function most()
  return group.max_queue_depth or group.rule and group.rule.max_queue_depth
end

local function allows(worker)
  return worker.credit ~= nil and worker.credit > 0 and worker.credit_until > now
end

local function measured(worker, depth)
  if not most() then return end
  worker.credit, worker.credit_until = most() - depth, now + 2 * SAMPLE_EVERY
  worker.too_deep = worker.credit <= 0 or nil
  if worker.credit > 0 then worker.sample_at = nil end
end

-- Credit that was worked out for another `max_queue_depth` says nothing.
local function forget(worker)
  worker.credit, worker.credit_until, worker.too_deep, worker.sample_at = nil, nil, nil, nil
end

-- Asks for the queue's depth if that alone keeps a backlog waiting, and notes when to ask again.
local function sample(worker)
  if worker.waiting == 0 or require("flow.room").at_worker(worker, "drain") ~= "queue_depth" then
    worker.sample_at = nil
  elseif not require("flow.schedule").can_push() then
    worker.sample_at = now + SAMPLE_EVERY
  elseif (worker.sample_at or 0) <= now then
    local id = require("state.ring").first(worker)
    local entry = id and require("state.backlog").peek(require("state.lane").open(id))
    local header = entry and require("state.entry").header(entry)
    require("flow.report").add("depth_wanted", { worker.id:sub(3), header and header.queue or "" })
    worker.sample_at = now + SAMPLE_EVERY
  end
end

return { most = most, allows = allows, measured = measured, forget = forget, sample = sample }

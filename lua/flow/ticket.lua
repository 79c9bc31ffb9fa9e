-- Tickets. Each copy pushed is named "STAMP:JOB ID", and the hash `tickets` maps that name to one of:
--   a ticket      {lane, queue, turn, sent, front, confirmed, landed, others, gone}, under its first copy.
--                 It also has its job's `name`, `cost` and `back_offs`, and how long it `waited` in its lane
--   a later copy  {of = first copy}
--   a void mark   {void = time, queue, brief}
--   a job set aside, which is a ticket with {aside = time, reason}
local store = require("store.buffer")

local function read(copy)
  local stored = store.get("tickets", copy)
  return stored and cmsgpack.unpack(stored) or nil
end

local function write(copy, record)
  store.put("tickets", copy, cmsgpack.pack(record))
end

-- The record that a copy stands for, and the name that it is stored under.
local function find(copy)
  local record = read(copy)
  if record and record.of then return read(record.of), record.of end
  return record, copy
end

-- The same, if that is the ticket of a ready job.
local function live(copy)
  local ticket, name = find(copy)
  if ticket and not ticket.void and not ticket.aside then return ticket, name end
end

-- The entry of a newer duplicate that has taken a ready job's place, or nil.
local function newer_entry(name, ticket)
  if not ticket.name or ticket.aside then return nil end
  local names = require("state.name")
  return names.newer(require("state.lane").open(ticket.lane), ticket.name, names.job_id_of(name))
end

-- The entry that goes on if this ticket ends without a start.
local function entry_of(name, ticket)
  return newer_entry(name, ticket) or store.get("entries", name)
end

-- Frees a ready job's slots, and its name.
local function unready(name, ticket)
  local lanes = require("state.lane")
  local lane = lanes.open(ticket.lane)
  lanes.count_ready(lane, -1, ticket.cost)
  if ticket.name then require("state.name").leave(lane, ticket.name, require("state.name").job_id_of(name)) end
  store.score("ready", name, false)
  require("flow.room").review_window()
end

-- Ends a ticket or a job set aside, and voids each of its copies but `claimed`.
local function close(name, ticket, claimed)
  if ticket.aside then require("flow.aside").remove(name) else unready(name, ticket) end
  store.put("entries", name, false)
  for i = 0, ticket.others and #ticket.others or 0 do
    local copy = i == 0 and name or ticket.others[i]
    if copy == claimed or not ticket.sent then
      store.put("tickets", copy, false)
    else
      require("flow.void").withdraw(copy, ticket)
    end
  end
end

-- For a call that is repeated: sends those of its copies that still have tickets.
local function send_again(copies)
  for _, copy in ipairs(copies) do
    local ticket, name = live(copy)
    local entry = ticket and store.get("entries", name)
    if entry then require("flow.outbox").send(copy, name, ticket, entry, false) end
  end
end

return {
  read = read, write = write, find = find, live = live, newer_entry = newer_entry, entry_of = entry_of,
  unready = unready, close = close, send_again = send_again,
}

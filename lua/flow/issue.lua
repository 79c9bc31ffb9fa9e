-- Makes a job ready: takes its slots, writes its ticket, and sends its first copy.
-- `how` is {resumed, at_front} for a job from the backlog, or {argument}, its place in ARGV, for a new one.
local entries = require("state.entry")
local lanes = require("state.lane")
local new_copy = require("flow.copy")
local next_turn = require("state.turn")
local now = require("store.clock").now
local outbox = require("flow.outbox")
local room = require("flow.room")
local store = require("store.buffer")

return function(lane, entry, header, how)
  local copy = new_copy(header.job_id)
  local asks = entries.asks(entry)
  local ticket = {
    lane = lane.id, queue = header.queue, turn = next_turn(), sent = now, front = how.at_front or nil,
    waited = how.resumed and math.max(now - header.parked_at, 0) or nil,
  }
  ticket.name, ticket.cost, ticket.back_offs = asks.name, asks.cost, asks.back_offs
  if asks.name then require("state.name").enter(lane, asks, header.job_id) end
  store.put("tickets", copy, cmsgpack.pack(ticket))
  store.put("entries", copy, entry)
  store.score("ready", copy, ticket.turn)
  lanes.count_ready(lane, 1, asks.cost)
  room.review_window()
  outbox.send(copy, copy, ticket, how.argument or entry, how.resumed)
end

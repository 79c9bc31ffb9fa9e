-- The pushes of these `copies` reached the queue, and are never sent again.
local now = require("store.clock").now
local store = require("store.buffer")

return function(op)
  for _, copy in ipairs(op.copies) do
    -- Most have been claimed by now.
    local tickets = store.get("tickets", copy) and require("flow.ticket")
    local ticket, name
    if tickets then ticket, name = tickets.live(copy) end
    if ticket then
      ticket.confirmed, ticket.landed, ticket.gone = now, copy ~= name and copy or nil, nil
      tickets.write(name, ticket)
    end
  end
  return "done"
end

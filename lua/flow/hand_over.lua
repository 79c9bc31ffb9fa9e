-- What a process learns about copies after the call that concerned them.

-- {"confirm", copies}: their pushes reached the queue, and are never sent again.
function ops.confirm(op)
  store.prefetch("tickets", op[2])
  for _, copy in ipairs(op[2]) do
    local ticket, name = tickets.live(copy)
    if ticket then
      ticket.confirmed, ticket.landed, ticket.gone = now, copy ~= name and copy or nil, nil
      tickets.write(name, ticket)
    end
  end
  return "done"
end

-- {"reject", copy, reason, detail}: the entry cannot be decoded, or the runner cannot take it.
function ops.reject(op)
  local ticket, name = tickets.live(op[2])
  if ticket then tickets.set_aside(name, ticket, op[3], op[4]) end
  return "done"
end

-- {"seen", copy}: the consumer knows that this copy is not to run, and will not put it back.
function ops.seen(op)
  local mark = tickets.read(op[2])
  if mark and mark.brief then
    store.put("tickets", op[2], false)
    store.score("voids", op[2], false)
  elseif mark and mark.void then
    tickets.check_void_at(op[2], now + request.lease)
  end
  return "done"
end

-- {"ran", copy}: the job ran without a claim, because its rule chose that for an outage.
function ops.ran(op)
  local ticket, name = tickets.find(op[2])
  if ticket and not ticket.void then tickets.close(name, ticket, op[2]) end
  return "done"
end

-- {"depth", worker, depth}: how deep the worker's job queue is.
function ops.depth(op)
  local worker, most = semaphores.get("w:" .. op[2]), lanes.max_queue_depth()
  if most then
    worker.credit, worker.credit_until = most - op[3], now + 2 * SAMPLE_EVERY
    if worker.credit > 0 then worker.sample_at = nil end
    semaphores.wake(worker)
  end
  return "done"
end

-- {"continue"}: nothing but the work that every call does.
function ops.continue()
  return "done"
end

-- {"skip"}: stands where an operation stood whose caller has given up.
function ops.skip()
  return "skipped"
end

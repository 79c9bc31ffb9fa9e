-- The `depth` of a `worker`'s job queue, which an earlier reply asked for.
return function(op)
  require("flow.depth").measured(require("state.semaphore").open("w:" .. op.worker), op.depth)
  return "done"
end

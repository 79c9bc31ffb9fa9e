-- The caller no longer wants the permit named `holder` in a `lane`, whether it is waiting or granted.
return function(op)
  require("flow.permit").leave(require("state.lane").open(op.lane), op.holder)
  require("state.holder").vacate(op.holder, { 0 })
  return "done"
end

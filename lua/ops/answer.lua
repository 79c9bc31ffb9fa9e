-- A limit function's `answers` for a `lane`, which come without a job.
return function(op, position)
  require("flow.admit").take_answers(require("state.lane").open(op.lane), op.answers, position)
  return "done"
end

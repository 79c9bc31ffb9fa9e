-- Nothing but the work that every call does.
return function()
  return "done"
end

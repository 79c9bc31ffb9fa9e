-- Stands where an operation stood whose caller has given up.
return function()
  return "skipped"
end

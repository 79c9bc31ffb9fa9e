-- What the parts of a call leave for its end. Each list is there only once it has an item.
--   events        {kind, lane, copy, detail} for the caller's logs and metrics
--   stale         the positions of the operations whose answers came from before a refresh
--   copies        the copies that the caller is to push, in order
--   depth_wanted  {worker, queue} for each job queue that the caller is to measure
--   loads         {lane, kind, record} for each chunk that the caller is to load
--   savers        functions that write what a file has kept in memory
--   timers_moved  true if the group's next timer may have changed
local report = {}

function report.add(list, item)
  report[list] = report[list] or {}
  table.insert(report[list], item)
end

function report.before_saving(saver)
  report.add("savers", saver)
end

return report

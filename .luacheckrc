-- The files are joined into scripts in the order given in src/store/script.rs, so a file sees the
-- top-level locals of those before it. Those that are shared this way are listed here.
std = "lua51"
max_line_length = 120
read_globals = {
  "redis", "cmsgpack", "KEYS", "ARGV",
  "now", "exact_now", "call", "pack", "decode", "request", "base", "earlier", "digits",
  "FORMAT", "GROUP", "WORKER", "KEY", "START", "QUEUE", "DRAIN", "NO_RULE", "DEFAULT_WINDOW", "DEFAULT_LEASE",
  "HAND_OVER", "SAMPLE_EVERY", "BYTES_PER_UNIT",
  "store", "limits", "rates", "semaphores", "entries", "lanes", "tickets", "wake", "upkeep", "save", "admit",
  "loaded", "to_wake", "outbox", "events", "stale", "depth_wanted", "report", "holders",
}
globals = { "group", "budget", "ops", "questions", "waking", "outgoing", "timers_fired" }

-- What a file defines for those after it looks unused in the file itself.
ignore = {}
for _, shared in ipairs({ read_globals, globals }) do
  for _, name in ipairs(shared) do
    for _, warning in ipairs({ "211", "221", "231", "241" }) do
      ignore[#ignore + 1] = warning .. "/" .. name
    end
  end
end

-- Each file is a module that names what it needs with `require`, or with `on_demand` if most calls can do without it.
-- src/protocol/script.rs joins them.
std = "lua51"
max_line_length = 120
read_globals = { "redis", "cjson", "cmsgpack", "struct", "KEYS", "ARGV", "on_demand" }

-- Each file is a module that names what it needs with `require`. src/protocol/linker.rs joins them.
std = "lua51"
max_line_length = 120
read_globals = { "redis", "cjson", "cmsgpack", "struct", "KEYS", "ARGV", "exported" }

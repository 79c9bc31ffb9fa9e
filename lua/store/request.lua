-- The request: a MessagePack map in ARGV[1]. Further arguments are entries.
return (cmsgpack.unpack(ARGV[1]))

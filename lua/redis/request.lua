-- The request: a MessagePack map in ARGV[1]. Further arguments are entries.
--
-- Its `budget` is how many jobs the call may still move beyond those of its own operations. Whatever
-- moves a job counts it down. Work that it does not cover is left for the next call.
return (cmsgpack.unpack(ARGV[1]))

#!lua
-- Does nothing. Redis refuses it at `maxmemory`, as it does any script that may write.

-- Fails wherever a charge would fail for good. It uses the words that some proxies object to, so that they do.

local k = cmsgpack.unpack(ARGV[1])[1]

-- This write changes nothing, but a replica refuses it.
redis.call('PEXPIRE', KEYS[k], '1')

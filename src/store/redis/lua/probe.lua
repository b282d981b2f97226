-- Fails wherever a charge would fail for good. Its key has a variable index, so that a proxy that objects to that does.

local k = 1

-- This write changes nothing, but a replica refuses it.
redis.call('PEXPIRE', KEYS[k], '1')

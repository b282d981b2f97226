-- Sets a total and marks it, or with no total deletes it. Returns whether it existed.

local value, total = ARGV[1], ARGV[2]

if total then
  redis.call('ZADD', KEYS[2], '0', value)
  return 1 - redis.call('HSET', KEYS[1], value, total)
end
redis.call('ZREM', KEYS[2], value)
return redis.call('HDEL', KEYS[1], value)

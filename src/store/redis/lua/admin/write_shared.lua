-- Sets or removes one field of a shared map, and logs that it changed. See shared_map.rs.

local field, value, only_if, logged, lineage = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

if only_if ~= '' and redis.call('HGET', KEYS[1], field) ~= only_if then
  return
end
local changes = redis.call('HINCRBY', KEYS[3], 'changes', '1')
local score, oldest = string.format('%d', changes), string.format('%d', changes - logged)
redis.call('HSETNX', KEYS[3], 'lineage', lineage)
redis.call('ZADD', KEYS[2], score, field)
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', oldest)
if value == '' then
  redis.call('HDEL', KEYS[1], field)
else
  redis.call('HSET', KEYS[1], field, value)
end

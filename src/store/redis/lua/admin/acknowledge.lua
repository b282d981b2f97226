-- Clears the mark of each total that is still what a job has saved. ARGV holds pairs of value and total.

local cleared = 0
for at = 1, #ARGV, 2 do
  local total = redis.call('HGET', KEYS[1], ARGV[at])
  if (total or '0') == ARGV[at + 1] then
    cleared = cleared + redis.call('ZREM', KEYS[2], ARGV[at])
  end
end
return cleared

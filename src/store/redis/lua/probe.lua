-- Fails wherever a charge would fail for good. Given a guess at the time, it returns Redis's, or 0 if it cannot tell.

-- The key has a variable index, so that a proxy that objects to that does.
local k = 1

-- This write changes nothing, but a replica refuses it.
redis.call('PEXPIRE', KEYS[k], '1')

local guess = tonumber(ARGV[1])
if not guess or redis.pcall('SET', KEYS[k], '1', 'PXAT', '1').err then
  return 0
end

--- Many ACLs and services forbid the command for the time. But a key's expiry tells whether a moment has passed.
---@type fun(moment: integer): boolean
local function has_passed(moment)
  redis.call('SET', KEYS[k], '1', 'PXAT', string.format('%d', math.max(moment, 1)))
  return not redis.call('GET', KEYS[k])
end

local FURTHEST = 2 ^ 44
local reach = 2
while reach < FURTHEST and (has_passed(guess + reach) or not has_passed(guess - reach)) do
  reach = reach * 8
end
local passed, to_come = guess - reach, guess + reach
while to_come - passed > 1 do
  local middle = math.floor((passed + to_come) / 2)
  if has_passed(middle) then
    passed = middle
  else
    to_come = middle
  end
end
redis.call('DEL', KEYS[k])
return reach < FURTHEST and math.max(to_come, 0) or 0

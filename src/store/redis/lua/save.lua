-- Writes each changed counter once. An algorithm writes by itself, or sets `value` and when it stops mattering.

for k = 1, #KEYS do
  local terms = changed_under[k]
  if terms then
    local state, value, value_end = states[k], nil, 0
    --#run save
    if value then
      -- The value and its TTL go in one command, since a script that fails is not rolled back.
      local ttl = format('%d', (value_end > now and value_end - now or 0) + CLOCK_TOLERANCE)
      if stored[k] or not redis.call('SET', KEYS[k], value, 'PX', ttl, 'NX') then
        if not stored[k] then
          -- A key of another type reads as missing.
          unreadable = unreadable + 1
        end
        redis.call('SET', KEYS[k], value, 'PX', ttl)
      end
    end
  end
end

--#if tallies
for k, tally in pairs(tallies) do
  if tally.marks[1] then
    save_tally(k, tally)
  end
end
--#end

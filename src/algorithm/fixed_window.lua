-- A fixed window is a decimal count, under a key that names the window. Mirrors fixed_window.rs.

--#terms limit window_end

--#on load
local text = stored[k]
state = 0
if text then
  local count = tonumber(text)
  if count and count >= 0 and count <= MAX_UNITS and count % 1 == 0 then
    -- Kept, so that saving can send the difference.
    state, stored[k] = count, count
  else
    stored[k], unreadable = true, unreadable + 1
  end
end

--#on measure
level, capacity = state, terms.limit

--#on charge
state = state + cost
if state > MAX_UNITS then
  state = MAX_UNITS
end

--#on refund
state = state > cost and state - cost or 0

--#on undo
if state > 0 and now < terms.window_end then
  state, changed = state > cost and state - cost or 0, true
end

--#on rewind
-- It keeps no time.

--#on report
replied = replied + 1
reply[replied] = state

--#on save
local before = stored[k]
local incremented = false
if before and before ~= true then
  -- INCRBY is the cheapest write and keeps the TTL, but is stricter than tonumber.
  local change = state - before
  incremented = type(redis.pcall('INCRBY', KEYS[k], change == 1 and '1' or format('%d', change))) == 'number'
end
if not incremented then
  value, value_end = format('%d', state), terms.window_end
end

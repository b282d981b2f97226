-- A sliding window is a stamp and two counts. Mirrors sliding_window.rs.

--#terms limit window

---@class Counts
---@field stamp integer The time of the last change. `current` counts the window that holds it.
---@field current integer
---@field previous integer

--- The stamp and both counts at the run's time. Time never runs backwards for a counter.
---@type fun(counts: Counts, window: integer): integer, integer, integer
local function advanced_counts(counts, window)
  local stamp = counts.stamp
  if now <= stamp then
    return stamp, counts.current, counts.previous
  elseif now >= stamp + window then
    return now, 0, 0
  elseif stamp < now - now % window then
    return now, 0, counts.current
  end
  return now, counts.current, counts.previous
end

---@type fun(stamp: integer, previous: integer, terms: integer): integer
local function previous_in_view(stamp, previous, terms)
  local window = terms.window
  local units, part = multiply_divide(previous, window - stamp % window, window)
  return part > 0 and terms.limit == 1 and units + 1 or units
end

--#on load
local text = stored[k]
local stamp, current, previous = 0, 0, 0
if text then
  if #text == 21 then
    stamp, current, previous = struct.unpack('>I7I7I7', text)
  end
  if #text ~= 21 or stamp > MAX_UNITS or current > MAX_UNITS or previous > MAX_UNITS then
    stamp, current, previous, unreadable = 0, 0, 0, unreadable + 1
  end
end
state = { stamp = stamp, current = current, previous = previous }

--#on measure
local stamp, current, previous = advanced_counts(state, terms.window)
level = previous > 0 and add_units(current, previous_in_view(stamp, previous, terms)) or current
capacity = terms.limit

--#on charge
local stamp, current, previous = advanced_counts(state, terms.window)
state.stamp, state.current, state.previous = stamp, add_units(current, cost), previous

--#on refund
local window = terms.window
local stamp, current, previous = advanced_counts(state, window)
if cost > current then
  local in_view = take_units(previous_in_view(stamp, previous, terms), cost - current)
  local units, part = multiply_divide(in_view, window, window - stamp % window)
  previous = part > 0 and terms.limit ~= 1 and add_units(units, 1) or units
end
state.stamp, state.current, state.previous = stamp, take_units(current, cost), previous

--#on undo
local windows_since = math.floor(state.stamp / terms.window) - math.floor(charged_at / terms.window)
local count = (windows_since == 0 and 'current') or (windows_since == 1 and 'previous')
if count and state[count] > 0 then
  state[count], changed = take_units(state[count], cost), true
end

--#on rewind
if state.stamp == charged_at then
  state.stamp, changed = now, true
end

--#on report
reply[replied + 1], reply[replied + 2], reply[replied + 3] = state.stamp, state.current, state.previous
replied = replied + 3

--#on save
local stamp, window = state.stamp, terms.window
value = struct.pack('>I7I7I7', stamp, state.current, state.previous)
-- The end of the next window, which is part of the stored format.
value_end = stamp - stamp % window + 2 * window

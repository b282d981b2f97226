-- A sliding window is a stamp and two counts. Mirrors src/algorithm/sliding_window.rs.

do
  local sliding = {}
  algorithms.sliding_window = sliding

  ---@class SlidingWindow The state at `stamp`, which is the run's time unless the counter has seen a later one.
  ---@field stamp integer
  ---@field current integer
  ---@field previous integer

  ---@type fun(k: integer, charge: Charge): SlidingWindow
  function sliding.load(k, charge)
    local text, window = stored[k], charge.window
    if text then
      local stamp, current, previous
      if #text == 21 then
        stamp, current, previous = decode('>I7I7I7', text)
      end
      if not stamp or stamp > MAX_UNITS or current > MAX_UNITS or previous > MAX_UNITS then
        count_unreadable()
      elseif stamp > now + CLOCK_TOLERANCE then
        dirty[k] = true
        return { stamp = now, current = current, previous = previous }
      elseif stamp >= now - now % window then
        return { stamp = stamp > now and stamp or now, current = current, previous = previous }
      elseif stamp >= now - now % window - window then
        return { stamp = now, current = 0, previous = current }
      end
    end
    return { stamp = now, current = 0, previous = 0 }
  end

  ---@type fun(state: SlidingWindow, window: integer): integer
  local function previous_in_view(state, window)
    if state.previous == 0 then
      return 0
    end
    local units, part = multiply_divide(state.previous, window - state.stamp % window, window)
    return part > 0 and units + 1 or units
  end

  ---@type fun(state: SlidingWindow, charge: Charge): integer, integer
  function sliding.measure(state, charge)
    return add_units(state.current, previous_in_view(state, charge.window)), charge.limit
  end

  ---@type fun(state: SlidingWindow, charge: Charge): SlidingWindow
  function sliding.charge(state, charge)
    state.current = add_units(state.current, charge.cost)
    return state
  end

  ---@type fun(state: SlidingWindow, charge: Charge): SlidingWindow
  function sliding.refund(state, charge)
    local window = charge.window
    if charge.cost > state.current then
      local in_view = take_units(previous_in_view(state, window), charge.cost - state.current)
      state.previous = multiply_divide(in_view, window, window - state.stamp % window)
    end
    state.current = take_units(state.current, charge.cost)
    return state
  end

  ---@type fun(k: integer, state: SlidingWindow, charge: Charge): SlidingWindow
  function sliding.undo(k, state, charge)
    local age = floor(state.stamp / charge.window) - floor(charge.charged_at / charge.window)
    local count = (age == 0 and 'current') or (age == 1 and 'previous')
    if count and state[count] > 0 then
      state[count] = take_units(state[count], charge.cost)
      dirty[k] = true
    end
    return state
  end

  ---@type fun(state: SlidingWindow, charge: Charge, at: integer): integer
  function sliding.report(state, _, at)
    reply[at + 1], reply[at + 2], reply[at + 3] = state.stamp, state.current, state.previous
    return at + 3
  end

  ---@type fun(k: integer, state: SlidingWindow, charge: Charge)
  function sliding.save(k, state, charge)
    local stamp, window = state.stamp, charge.window
    put(k, struct.pack('>I7I7I7', stamp, state.current, state.previous), stamp - stamp % window + 2 * window)
  end
end

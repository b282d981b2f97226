-- A fixed window is a decimal count, under a key that names the window.

do
  local fixed = {}
  algorithms.fixed_window = fixed

  local loaded = {}

  ---@type fun(k: integer): integer
  function fixed.load(k)
    local text = stored[k]
    if not text then
      return 0
    end
    local used = read_count(text)
    if used then
      loaded[k] = used
      return used
    end
    count_unreadable()
    return 0
  end

  ---@type fun(used: integer, charge: Charge): integer, integer
  function fixed.measure(used, charge)
    return used, charge.limit
  end

  ---@type fun(used: integer, charge: Charge): integer
  function fixed.charge(used, charge)
    return add_units(used, charge.cost)
  end

  ---@type fun(used: integer, charge: Charge): integer
  function fixed.refund(used, charge)
    return take_units(used, charge.cost)
  end

  ---@type fun(k: integer, used: integer, charge: Charge): integer
  function fixed.undo(k, used, charge)
    if used == 0 or now >= charge.window then
      return used
    end
    dirty[k] = true
    return take_units(used, charge.cost)
  end

  ---@type fun(used: integer, charge: Charge, at: integer): integer
  function fixed.report(used, _, at)
    reply[at + 1] = used
    return at + 1
  end

  ---@type fun(k: integer, used: integer, charge: Charge)
  function fixed.save(k, used, charge)
    local change = loaded[k] and used - loaded[k]
    -- INCRBY is the cheapest write and keeps the TTL, but is stricter than tonumber.
    if not change or type(increment(k, change == 1 and '1' or digits(change))) ~= 'number' then
      put(k, digits(used), charge.window)
    end
  end
end

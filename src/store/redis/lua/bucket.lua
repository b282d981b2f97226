-- Token and leaky buckets. Mirrors src/algorithm/bucket.rs.

do
  local bucket = {}
  algorithms.bucket = bucket

  ---@class Bucket It held `used - part / window` units at `stamp`, and lasts `life` windows.
  ---@field stamp integer
  ---@field used integer
  ---@field part integer
  ---@field life integer
  ---@field total integer All units ever charged, from which an undo learns what came after it.

  ---@type fun(k: integer, charge: Charge): Bucket
  function bucket.load(k, charge)
    local text, window = stored[k], charge.window
    if text then
      local stamp, used, part, life, total
      if #text == 35 then
        stamp, used, part, life, total = decode('>I7I7I7I7I7', text)
      end
      local in_range = stamp and stamp <= MAX_UNITS and used <= MAX_UNITS and total < MAX_UNITS
      if in_range and part < window and life <= MAX_WINDOW / window then
        if stamp > now + CLOCK_TOLERANCE then
          stamp, dirty[k] = now, true
        end
        return { stamp = stamp, used = used, part = part, life = life, total = total }
      end
      count_unreadable()
    end
    return { stamp = 0, used = 0, part = 0, life = 0, total = 0 }
  end

  --- The units at the stamp, less an overshoot that is forgotten by now.
  ---@type fun(state: Bucket, charge: Charge): integer, integer
  local function remembered(state, charge)
    if state.used > charge.size and now >= state.stamp + charge.window then
      return charge.size, 0
    end
    return state.used, state.part
  end

  ---@type fun(state: Bucket, charge: Charge): integer, integer
  local function units_now(state, charge)
    local elapsed, window = now - state.stamp, charge.window
    if elapsed <= 0 then
      return state.used, state.part
    elseif elapsed >= state.life * window then
      return 0, 0
    end
    local used, part = remembered(state, charge)
    local drained, more = multiply_divide(charge.limit, elapsed, window)
    part = part + more
    if part >= window then
      used, part = used - 1, part - window
    end
    if used > drained then
      return used - drained, part
    end
    return 0, 0
  end

  ---@type fun(state: Bucket, charge: Charge): integer, integer
  function bucket.measure(state, charge)
    local used, part = units_now(state, charge)
    if charge.wait_units then
      return used, add_units(charge.wait_units, part + charge.wait_part >= charge.window and 2 or 1)
    end
    return used, charge.size
  end

  ---@type fun(state: Bucket, charge: Charge): Bucket
  function bucket.charge(state, charge)
    local used, part = units_now(state, charge)
    used = add_units(used, charge.cost)
    local life = 1
    if used > charge.limit and charge.size > charge.limit then
      life = floor((math.min(used, charge.size) - 1) / charge.limit) + 1
      life = math.min(life, floor(MAX_WINDOW / charge.window))
    end
    if now > state.stamp then
      state.stamp = now
    end
    state.used, state.part, state.life, state.total = used, part, life, wrapping_add(state.total, charge.cost)
    return state
  end

  ---@type fun(state: Bucket, charge: Charge): Bucket
  function bucket.refund(state, charge)
    local used, part = remembered(state, charge)
    state.used = take_units(used, charge.cost)
    state.part = state.used > 0 and part or 0
    return state
  end

  --- The units without a charge, if all that has drained since was that charge's.
  ---@type fun(state: Bucket, charge: Charge): integer, integer
  local function without_undrained(state, charge)
    local drained, more = multiply_divide(charge.limit, take_units(state.stamp, charge.charged_at), charge.window)
    if drained >= charge.cost then
      return state.used, state.part
    end
    local used, part = state.used - (charge.cost - drained), state.part - more
    if part < 0 then
      used, part = used + 1, part + charge.window
    end
    if used > 0 then
      return used, part
    end
    return 0, 0
  end

  --- Whatever the bucket holds beyond the later charges has never drained, so that much can go back.
  --- That is too little when later charges were undone too, and then the time since the charge says more.
  ---@type fun(k: integer, state: Bucket, charge: Charge): Bucket
  function bucket.undo(k, state, charge)
    if state.used == 0 or math.max(now, state.stamp) >= charge.charged_at + charge.window then
      return state
    end
    local later = wrapping_sub(state.total, charge.charged_total)
    local used, part = without_undrained(state, charge)
    if state.used - later > charge.cost then
      used, part = state.used - charge.cost, state.part
    elseif later < used then
      used, part = later, 0
    end
    state.used, state.part, dirty[k] = used, part, true
    return state
  end

  ---@type fun(state: Bucket, charge: Charge, at: integer): integer
  function bucket.report(state, _, at)
    reply[at + 1], reply[at + 2], reply[at + 3] = state.stamp, state.used, state.part
    reply[at + 4], reply[at + 5] = state.life, state.total
    return at + 5
  end

  ---@type fun(k: integer, state: Bucket, charge: Charge)
  function bucket.save(k, state, charge)
    local value = struct.pack('>I7I7I7I7I7', state.stamp, state.used, state.part, state.life, state.total)
    put(k, value, state.stamp + state.life * charge.window)
  end
end

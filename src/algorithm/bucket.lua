-- Token and leaky buckets. Mirrors bucket.rs.
--
-- A leaky bucket `waits`, and drains `wait_units + wait_part / window` units while the call may wait.

--#terms rate window size waits wait_units wait_part

---@class Contents The bucket held `used - part / window` units at `stamp`, and lasts `life` windows.
---@field stamp integer
---@field used integer
---@field part integer
---@field life integer
---@field total integer All units ever charged, from which an undo learns what came after it.

--- The units and the drained part of one, at the run's time.
---@type fun(contents: Contents, terms: integer): integer, integer
local function advanced_contents(contents, terms)
  local used, part = contents.used, contents.part
  local elapsed, window = now - contents.stamp, terms.window
  if elapsed <= 0 then
    return used, part
  elseif elapsed >= contents.life * window then
    return 0, 0
  elseif elapsed >= window and used > terms.size then
    used, part = terms.size, 0
  end
  local drained, drained_part = multiply_divide(terms.rate, elapsed, window)
  part = part + drained_part
  if part >= window then
    used, part = used - 1, part - window
  end
  if used > drained then
    return used - drained, part
  end
  return 0, 0
end

--#on load
local text = stored[k]
local stamp, used, part, life, total = 0, 0, 0, 0, 0
if text then
  if #text == 35 then
    stamp, used, part, life, total = struct.unpack('>I7I7I7I7I7', text)
  end
  local in_range = #text == 35 and stamp <= MAX_UNITS and used <= MAX_UNITS and total < MAX_UNITS
  if not (in_range and part < terms.window and life <= MAX_WINDOW / terms.window) then
    stamp, used, part, life, total, unreadable = 0, 0, 0, 0, 0, unreadable + 1
  end
end
state = { stamp = stamp, used = used, part = part, life = life, total = total }

--#on measure
local used, part = advanced_contents(state, terms)
level, capacity = used, terms.size
if terms.waits == 1 then
  capacity = add_units(terms.wait_units, part + terms.wait_part >= terms.window and 2 or 1)
end

--#on charge
local used, part = advanced_contents(state, terms)
used = add_units(used, cost)
local life = 1
if used > terms.rate and terms.size > terms.rate then
  life = math.floor((math.min(used, terms.size) - 1) / terms.rate) + 1
  life = math.min(life, math.floor(MAX_WINDOW / terms.window))
end
if now > state.stamp then
  state.stamp = now
end
state.used, state.part, state.life = used, part, life
state.total = wrapping_add(state.total, cost)

--#on refund
if state.used > terms.size and now >= state.stamp + terms.window then
  state.used, state.part = terms.size, 0
end
state.used = take_units(state.used, cost)
if state.used == 0 then
  state.part = 0
end

--#on undo
local window = terms.window
if state.used > 0 and math.max(now, state.stamp) < charged_at + window then
  -- The contents without the charge, if all that has drained since was that charge's.
  local used, part = state.used, state.part
  local drained, drained_part = multiply_divide(terms.rate, take_units(state.stamp, charged_at), window)
  if drained < cost then
    used, part = used - (cost - drained), part - drained_part
    if part < 0 then
      used, part = used + 1, part + window
    end
    if used <= 0 then
      used, part = 0, 0
    end
  end
  -- Whatever the bucket holds beyond the later charges has never drained, so that much can go back.
  -- That is too little when later charges were undone too, and then the time since the charge says more.
  local later = wrapping_sub(state.total, terms.charged_total)
  if state.used - later > cost then
    used, part = state.used - cost, state.part
  elseif later < used then
    used, part = later, 0
  end
  state.used, state.part, changed = used, part, true
end

--#on rewind
if state.stamp == charged_at then
  state.stamp, changed = now, true
end

--#on report
reply[replied + 1], reply[replied + 2], reply[replied + 3] = state.stamp, state.used, state.part
reply[replied + 4], reply[replied + 5] = state.life, state.total
replied = replied + 5

--#on save
value = struct.pack('>I7I7I7I7I7', state.stamp, state.used, state.part, state.life, state.total)
value_end = state.stamp + state.life * terms.window

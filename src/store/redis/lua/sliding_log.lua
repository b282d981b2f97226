-- A sliding log is a sorted set, scored by time, with one member for each millisecond that was charged.
-- A member holds its time, the running total before it, and its units. Only the newest may hold none:
-- it then keeps the time of a refund. Mirrors src/algorithm/sliding_log.rs.

do
  local log = {}
  algorithms.sliding_log = log

  local MAX_LOG_LIMIT = 100000
  -- More than one charge adds, yet few enough that no run stalls Redis.
  local LAPSED_PER_RUN = 32

  ---@class LogEntry
  ---@field member string
  ---@field time integer
  ---@field start integer
  ---@field units integer

  ---@class Log Units are numbered from 1, oldest first, among those in view.
  ---@field k integer
  ---@field stamp integer The run's time, unless the log has seen a later one.
  ---@field lapsed integer How many entries are out of view.
  ---@field base integer The running total before unit 1.
  ---@field earlier integer The units in view that were stored before `stamp`.
  ---@field kept integer Those of `earlier` that no refund has taken.
  ---@field added integer The units at `stamp`.
  ---@field oldest LogEntry|nil
  ---@field newest LogEntry|nil
  ---@field rewrite boolean|nil Whether the stored set is to be replaced.

  ---@type fun(member: string): LogEntry|nil
  local function parse(member)
    if #member == 21 then
      local time, start, units = decode('>I7I7I7', member)
      if time < MAX_UNITS and start < MAX_UNITS and units < MAX_UNITS then
        return { member = member, time = time, start = start, units = units }
      end
    end
    return nil
  end

  ---@type fun(k: integer, time: integer, start: integer, units: integer, replaced: LogEntry|nil)
  local function write_entry(k, time, start, units, replaced)
    local member = struct.pack('>I7I7I7', time, start, units)
    -- Add first: a full Redis refuses a script only at its first write, and an emptied set loses its TTL.
    log_add(k, digits(time), member)
    if replaced and replaced.member ~= member then
      log_remove(k, replaced.member)
    end
  end

  ---@type fun(state: Log)
  local function spoil(state)
    if not state.rewrite then
      state.rewrite = true
      count_unreadable()
    end
  end

  ---@type fun(state: Log, rank: integer): LogEntry|nil
  local function entry_at(state, rank)
    local member = log_at(state.k, digits(rank))[1]
    local entry = member and parse(member)
    if not entry then
      spoil(state)
    end
    return entry
  end

  ---@type fun(k: integer, charge: Charge): Log
  function log.load(k, charge)
    local state = { k = k, stamp = now, lapsed = 0, base = 0, earlier = 0, kept = 0, added = 0, newest = nil }
    local last = log_at(k, '-1')
    local newest = last[1] and parse(last[1])
    if not newest then
      if last[1] or is_wrong_type(last) then
        spoil(state)
      end
      return state
    end

    local stamp = newest.time > now and newest.time or now
    local total = wrapping_add(newest.start, newest.units)
    state.stamp, state.base, state.newest = stamp, total, newest
    state.lapsed = log_count_until(k, digits(stamp - charge.window))
    local oldest = newest.time > stamp - charge.window and entry_at(state, state.lapsed)
    if not oldest then
      return state
    end

    local level = wrapping_sub(total, oldest.start)
    if stamp > now + CLOCK_TOLERANCE then
      state.stamp, state.added, state.rewrite, dirty[k] = now, level, true, true
      return state
    end
    state.added = newest.time == stamp and math.min(newest.units, level) or 0
    state.base, state.oldest = oldest.start, oldest
    state.earlier, state.kept = level - state.added, level - state.added
    return state
  end

  --- The entry that holds one of the `earlier` units. The two ends need no search.
  ---@type fun(state: Log, unit: integer): LogEntry|nil
  local function holder(state, unit)
    local base, found = state.base, state.oldest
    if found and unit <= found.units then
      return found
    elseif wrapping_sub(state.newest.start, base) < unit then
      return state.newest
    end
    local low, high = state.lapsed + 1, log_count_until(state.k, '+inf') - 1
    -- The first guess is right when the last millisecond was refunded, or every entry holds one unit.
    local rank = math.max(low, math.min(state.lapsed + unit - 1, high - 1))
    while low <= high do
      local entry = entry_at(state, rank)
      if not entry then
        return nil
      end
      local before = wrapping_sub(entry.start, base)
      if before >= unit then
        high = rank - 1
      elseif unit - before > entry.units then
        low = rank + 1
      else
        return entry
      end
      rank = floor((low + high) / 2)
    end
    spoil(state)
    return nil
  end

  ---@type fun(state: Log, unit: integer): integer
  local function time_of(state, unit)
    if unit <= 0 then
      return 0
    end
    local entry = unit <= state.kept and holder(state, unit)
    return entry and entry.time or state.stamp
  end

  ---@type fun(state: Log, charge: Charge): integer, integer
  function log.measure(state, charge)
    return state.kept + state.added, charge.limit
  end

  ---@type fun(state: Log, charge: Charge): Log
  function log.charge(state, charge)
    state.added = state.added + math.min(charge.cost, MAX_UNITS - 1 - state.kept - state.added)
    return state
  end

  ---@type fun(state: Log, charge: Charge): Log
  function log.refund(state, charge)
    state.kept = take_units(state.kept, take_units(charge.cost, state.added))
    state.added = take_units(state.added, charge.cost)
    return state
  end

  --- Takes the units out of their own entry, and renumbers the few that came after it.
  --- It may write at once, because a run of undos decides nothing.
  ---@type fun(k: integer, state: Log, charge: Charge): Log
  function log.undo(k, state, charge)
    local members = state.oldest and log_since(k, digits(charge.charged_at)) or {}
    local own = members[1] and parse(members[1])
    if own and own.time == charge.charged_at then
      local units = math.min(charge.cost, own.units)
      if units < own.units or #members == 1 then
        write_entry(k, own.time, own.start, own.units - units, own)
      else
        log_remove(k, own.member)
      end
      for index = 2, #members do
        local entry = parse(members[index])
        if entry then
          write_entry(k, entry.time, wrapping_sub(entry.start, units), entry.units, entry)
        end
      end
    end
    return state
  end

  ---@type fun(state: Log, charge: Charge, at: integer): integer
  function log.report(state, charge, at)
    local level, room = state.kept + state.added, charge.limit - charge.demand
    reply[at + 1], reply[at + 2] = level, time_of(state, level)
    reply[at + 3] = room >= 0 and time_of(state, level - room) or 0
    reply[at + 4] = state.stamp
    return at + 4
  end

  ---@type fun(k: integer, state: Log, charge: Charge)
  function log.save(k, state, charge)
    local stamp, newest = state.stamp, state.newest
    local refunded = state.kept < state.earlier
    local last_kept = refunded and state.kept > 0 and holder(state, state.kept)
    if state.rewrite then
      delete(k)
      write_entry(k, stamp, 0, state.kept + state.added)
    else
      local replaced = newest and state.oldest and (newest.time == stamp or newest.units == 0) and newest or nil
      write_entry(k, stamp, wrapping_add(state.base, state.kept), state.added, replaced)
      if last_kept then
        local units = state.kept - wrapping_sub(last_kept.start, state.base)
        write_entry(k, last_kept.time, last_kept.start, units, last_kept)
      end
      if refunded then
        local after = last_kept and last_kept.time or stamp - charge.window
        log_remove_between(k, '(' .. digits(after), '(' .. digits(stamp))
      end
      if state.lapsed > 0 then
        log_remove_through(k, digits(math.min(state.lapsed, LAPSED_PER_RUN) - 1))
      end
      if state.kept > MAX_LOG_LIMIT then
        log_remove_through(k, digits(-MAX_LOG_LIMIT - 2))
      end
    end
    expire(k, digits(stamp - now + charge.window + CLOCK_TOLERANCE))
  end
end

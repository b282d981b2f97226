-- A sliding log is a sorted set, scored by time, with one member for each millisecond that was charged.
-- A member holds its time, the running total before it, and its units. Only the newest may hold none:
-- it then keeps the time of a refund. Mirrors sliding_log.rs.

--#terms limit window demand

local MAX_LOG_LIMIT = 100000
-- More than one charge adds, yet few enough that no run stalls Redis.
local LAPSED_PER_RUN = 32

-- These also keep a run short: the most entries that a refund removes at once, and that an undo renumbers.
local REFUNDED_PER_RUN = 256

local MOST_RENUMBERED = 64

-- One command reads the newest entries, and so the whole of a log that is shorter than this.
local SHORT_LOG, SHORT_LOG_RANK = 8, '-8'

local NOW = format('%d', now)

---@class LogEntry
---@field member string
---@field time integer
---@field start integer
---@field units integer

---@class Log Units are numbered from 1, oldest first, among those in view.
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
local function parse_entry(member)
  if #member == 21 then
    local time, start, units = struct.unpack('>I7I7I7', member)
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
  redis.call('ZADD', KEYS[k], time == now and NOW or format('%d', time), member)
  if replaced and replaced.member ~= member then
    redis.call('ZREM', KEYS[k], replaced.member)
  end
end

---@type fun(log: Log)
local function spoil(log)
  if not log.rewrite then
    log.rewrite = true
    unreadable = unreadable + 1
  end
end

---@type fun(k: integer, log: Log, rank: integer): LogEntry|nil
local function entry_at(k, log, rank)
  local place = format('%d', rank)
  local member = redis.call('ZRANGE', KEYS[k], place, place)[1]
  local entry = member and parse_entry(member)
  if not entry then
    spoil(log)
  end
  return entry
end

--- The entry that holds one of the `earlier` units. The two ends need no search.
---@type fun(k: integer, log: Log, unit: integer): LogEntry|nil
local function holder(k, log, unit)
  local base, oldest = log.base, log.oldest
  if oldest and unit <= oldest.units then
    return oldest
  elseif wrapping_sub(log.newest.start, base) < unit then
    return log.newest
  end
  local low, high = log.lapsed + 1, redis.call('ZCOUNT', KEYS[k], '-inf', '+inf') - 1
  -- The first guess is right when the last millisecond was refunded, or every entry holds one unit.
  local rank = math.max(low, math.min(log.lapsed + unit - 1, high - 1))
  while low <= high do
    local entry = entry_at(k, log, rank)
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
    rank = math.floor((low + high) / 2)
  end
  spoil(log)
  return nil
end

--- When a unit was charged, or 0 if there is no such unit.
---@type fun(k: integer, log: Log, unit: integer): integer
local function time_of(k, log, unit)
  if unit <= 0 or unit > log.kept + log.added then
    return 0
  end
  local entry = unit <= log.kept and holder(k, log, unit)
  return entry and entry.time or log.stamp
end

--#on load
state = { stamp = now, lapsed = 0, base = 0, earlier = 0, kept = 0, added = 0, oldest = nil, newest = nil }
local members = redis.pcall('ZRANGE', KEYS[k], SHORT_LOG_RANK, '-1')
local count = #members
local newest = count > 0 and parse_entry(members[count])
if newest then
  local stamp = newest.time > now and newest.time or now
  local total = wrapping_add(newest.start, newest.units)
  local lapsed_until = stamp - terms.window
  local lapsed, oldest = 0, nil
  if count < SHORT_LOG then
    repeat
      lapsed = lapsed + 1
      oldest = lapsed == count and newest or parse_entry(members[lapsed])
    until not oldest or oldest.time > lapsed_until or lapsed == count
    if not oldest then
      spoil(state)
    elseif oldest.time > lapsed_until then
      lapsed = lapsed - 1
    else
      oldest = nil
    end
  else
    lapsed = redis.call('ZCOUNT', KEYS[k], '-inf', format('%d', lapsed_until))
    oldest = newest.time > lapsed_until and entry_at(k, state, lapsed) or nil
  end
  state.stamp, state.lapsed, state.base, state.newest = stamp, lapsed, total, newest
  if oldest then
    local in_view = wrapping_sub(total, oldest.start)
    local added = newest.time == stamp and math.min(newest.units, in_view) or 0
    state.base, state.oldest = oldest.start, oldest
    state.added, state.earlier, state.kept = added, in_view - added, in_view - added
  end
elseif count > 0 or (members.err and is_wrong_type(members)) then
  spoil(state)
end

--#on measure
level, capacity = state.kept + state.added, terms.limit

--#on charge
state.added = state.added + math.min(cost, MAX_UNITS - 1 - state.kept - state.added)

--#on refund
if moved - state.added > REFUNDED_PER_RUN and not state.rewrite then
  local rank = format('%d', -REFUNDED_PER_RUN - 1)
  local deepest = parse_entry(redis.call('ZRANGE', KEYS[k], rank, rank)[1] or '')
  if deepest and deepest.time > state.stamp - terms.window then
    left_over = take_units(moved - state.added, take_units(state.kept, wrapping_sub(deepest.start, state.base)))
    cost = moved - left_over
  end
end
state.kept = take_units(state.kept, take_units(cost, state.added))
state.added = take_units(state.added, cost)

--#on undo
-- Takes the units out of their own entry, and renumbers those that came after it, unless they are too many.
-- It may write at once, because a run of corrections decides nothing.
local since, most = format('%d', charged_at), format('%d', MOST_RENUMBERED + 2)
local members = state.oldest and redis.call('ZRANGEBYSCORE', KEYS[k], since, '+inf', 'LIMIT', '0', most) or {}
local own = members[1] and parse_entry(members[1])
if own and own.time == charged_at and #members - 1 <= MOST_RENUMBERED then
  local units = math.min(cost, own.units)
  if units < own.units or #members == 1 then
    write_entry(k, own.time, own.start, own.units - units, own)
  else
    redis.call('ZREM', KEYS[k], own.member)
  end
  for index = 2, #members do
    local entry = parse_entry(members[index])
    if entry then
      write_entry(k, entry.time, wrapping_sub(entry.start, units), entry.units, entry)
    end
  end
end

--#on rewind
if state.stamp == charged_at then
  state.stamp, state.rewrite, changed = now, true, true
end

--#on report
local in_view = state.kept + state.added
local excess = in_view - terms.limit
local newest = state.added > 0 and state.stamp or time_of(k, state, in_view)
local blocking_one = excess >= 0 and time_of(k, state, excess + 1) or 0
reply[replied + 1], reply[replied + 2], reply[replied + 3] = in_view, state.stamp, newest
reply[replied + 4] = blocking_one
reply[replied + 5] = terms.demand == 1 and blocking_one or time_of(k, state, excess + terms.demand)
replied = replied + 5

--#on save
local stamp, newest = state.stamp, state.newest
local refunded = state.kept < state.earlier
local last_kept = refunded and state.kept > 0 and holder(k, state, state.kept)
if state.rewrite then
  redis.call('DEL', KEYS[k])
  write_entry(k, stamp, 0, state.kept + state.added)
else
  local replaced = newest and state.oldest and (newest.time == stamp or newest.units == 0) and newest or nil
  write_entry(k, stamp, wrapping_add(state.base, state.kept), state.added, replaced)
  if last_kept then
    local units = state.kept - wrapping_sub(last_kept.start, state.base)
    write_entry(k, last_kept.time, last_kept.start, units, last_kept)
  end
  if refunded then
    local after = last_kept and last_kept.time or stamp - terms.window
    redis.call('ZREMRANGEBYSCORE', KEYS[k], format('(%d', after), format('(%d', stamp))
  end
  if state.lapsed > 0 then
    redis.call('ZREMRANGEBYRANK', KEYS[k], '0', format('%d', math.min(state.lapsed, LAPSED_PER_RUN) - 1))
  end
  if state.kept > MAX_LOG_LIMIT then
    redis.call('ZREMRANGEBYRANK', KEYS[k], '0', format('%d', -MAX_LOG_LIMIT - 2))
  end
end
redis.call('PEXPIRE', KEYS[k], format('%d', stamp - now + terms.window + CLOCK_TOLERANCE))

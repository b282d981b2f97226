-- Permanent totals that move with a rule's charges: a hash of totals, and a sorted set of the changed ones.
--
-- A variable named `terms` is here the index of a tally move. It follows `followed` of its call's charges,
-- after the first `skipped`.

--#terms totals changed value max_values operation cost skipped followed

local TALLY_MOVE_FIELDS = 8

local OVERFLOW = '\\overflow'

---@class Tally
---@field changed integer The index of its other key.
---@field size integer|nil
---@field totals table<string, integer|false>
---@field marks string[] A score and a value for each move, as ZADD takes them.
---@field rewrite boolean|nil

---@type table<integer, Tally>
local tallies = {}

--- A total as this run has it, or false if there is none.
---@type fun(k: integer, tally: Tally, value: string): integer|false
local function total_of(k, tally, value)
  local total = tally.totals[value]
  if total == nil then
    local text = not tally.rewrite and redis.pcall('HGET', KEYS[k], value)
    if text and text.err and is_wrong_type(text) then
      tally.rewrite, tally.size, text = true, 0, false
      unreadable = unreadable + 1
    end
    total = text and tonumber(text)
    if text and not (total and total >= 0 and total <= MAX_UNITS and total % 1 == 0) then
      total, unreadable = 0, unreadable + 1
    end
    tally.totals[value] = total
  end
  return total
end

--- By how much a call moves a total. A hit counts only if all the followed charges were made.
---@type fun(terms: integer, first_step: integer, admitted: boolean): integer
local function units_to_tally(terms, first_step, admitted)
  local least, most = terms.cost, 0
  if terms.followed == 0 then
    least, most = (admitted or terms.operation == ALWAYS) and terms.cost or 0, terms.cost
  end
  for charge = terms.skipped, terms.skipped + terms.followed - 1 do
    local moved = input[first_step + 2 * charge]
    least, most = moved < least and moved or least, moved > most and moved or most
  end
  return terms.operation == REFUND and -most or least
end

--- Moves a total by some units, which may be none. Returns the total, whether it moved, and whether it is
--- the overflow's.
---@type fun(terms: integer, units: integer): integer, boolean, boolean
local function move_tally(terms, units)
  local k, value = terms.totals, terms.value
  local tally = tallies[k] or { changed = terms.changed, totals = {}, marks = {} }
  tallies[k] = tally
  local total = total_of(k, tally, value)
  if not total then
    tally.size = tally.size or redis.call('HLEN', KEYS[k]) - (total_of(k, tally, OVERFLOW) and 1 or 0)
    if tally.size >= terms.max_values then
      value = OVERFLOW
      total = total_of(k, tally, value)
    elseif units > 0 then
      tally.size = tally.size + 1
    end
  end
  local moves = units > 0 or (units < 0 and total ~= false)
  if moves then
    total = units > 0 and add_units(total or 0, units) or take_units(total or 0, -units)
    tally.totals[value] = total
    local marks = tally.marks
    local count = #marks
    if marks[count] ~= value then
      marks[count + 1], marks[count + 2] = '0', value
    end
  end
  return total or 0, moves, value == OVERFLOW
end

--- A total that only a refused call made goes again, or refused calls could fill the tally.
---@type fun(terms: integer)
local function undo_tally_move(terms)
  local total, moved, overflowed = move_tally(terms, -terms.cost)
  if moved and total == 0 then
    tallies[terms.totals].totals[overflowed and OVERFLOW or terms.value] = false
  end
end

---@type fun(k: integer, marks: string[]): any
local function mark_changed(k, marks)
  --#if may_unpack
  local result = redis.pcall('ZADD', KEYS[k], unpack(marks))
  --#else
  local result
  for at = 1, #marks, 2 do
    result = redis.pcall('ZADD', KEYS[k], marks[at], marks[at + 1])
  end
  --#end
  return result
end

---@type fun(k: integer, tally: Tally)
local function save_tally(k, tally)
  local changed, marks, totals = tally.changed, tally.marks, tally.totals
  if is_wrong_type(mark_changed(changed, marks)) then
    unreadable = unreadable + 1
    redis.call('DEL', KEYS[changed])
    mark_changed(changed, marks)
  end
  if tally.rewrite then
    redis.call('DEL', KEYS[k])
  end
  -- The list is used again, for each value and its total.
  local fields, count, last = marks, 0, #marks
  for at = 2, last, 2 do
    local value = marks[at]
    local total = totals[value]
    if total then
      fields[count + 1], fields[count + 2], count = value, format('%d', total), count + 2
    else
      redis.call('HDEL', KEYS[k], value)
    end
  end
  --#if may_unpack
  if count > 0 then
    redis.call('HSET', KEYS[k], unpack(fields, 1, count))
  end
  --#else
  for at = 1, count, 2 do
    redis.call('HSET', KEYS[k], fields[at], fields[at + 1])
  end
  --#end
end

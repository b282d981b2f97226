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
---@field moved table<string, boolean>
---@field rewrite boolean|nil

---@type table<integer, Tally>
local tallies = {}

--- A total as this run has it, or false if there is none.
---@type fun(k: integer, tally: Tally, value: string): integer|false
local function total_of(k, tally, value)
  if tally.totals[value] == nil then
    local text = not tally.rewrite and redis.pcall('HGET', KEYS[k], value)
    if is_wrong_type(text) then
      tally.rewrite, tally.size, text = true, 0, false
      unreadable = unreadable + 1
    end
    local total = text and tonumber(text)
    if text and not (total and total >= 0 and total <= MAX_UNITS and total % 1 == 0) then
      total, unreadable = 0, unreadable + 1
    end
    tally.totals[value] = total
  end
  return tally.totals[value]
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
  local tally = tallies[k] or { changed = terms.changed, totals = {}, moved = {} }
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
    tally.totals[value], tally.moved[value] = total, true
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

local function save_tallies()
  for k, tally in pairs(tallies) do
    local changed = tally.changed
    for value in pairs(tally.moved) do
      if is_wrong_type(redis.pcall('ZADD', KEYS[changed], '0', value)) then
        unreadable = unreadable + 1
        redis.call('DEL', KEYS[changed])
        redis.call('ZADD', KEYS[changed], '0', value)
      end
      if tally.rewrite then
        tally.rewrite = false
        redis.call('DEL', KEYS[k])
      end
      local total = tally.totals[value]
      if total then
        redis.call('HSET', KEYS[k], value, format('%d', total))
      else
        redis.call('HDEL', KEYS[k], value)
      end
    end
  end
end

-- Permanent totals that move with a rule's charges: a hash of totals, and a sorted set of the changed ones.

---@class TallyMove See `TallyStep` in step.rs.
---@field at integer The place in `steps` of the rule's last charge.
---@field span integer How many charges the rule has.
---@field totals integer An index into KEYS.
---@field changed integer Another.
---@field value string
---@field max_values integer

---@class Tally
---@field changed integer
---@field size integer|nil
---@field totals table<string, integer|false>
---@field moved table<string, boolean>
---@field rewrite boolean|nil

local OVERFLOW = '\\overflow'

---@type table<integer, Tally>
local tallies = {}

--- A total as this run has it, or false if there is none.
---@type fun(k: integer, tally: Tally, value: string): integer|false
local function total_of(k, tally, value)
  if tally.totals[value] == nil then
    local text = not tally.rewrite and total_get(k, value)
    if is_wrong_type(text) then
      tally.rewrite, tally.size, text = true, 0, false
      count_unreadable()
    end
    local total = text and read_count(text)
    if text and not total then
      count_unreadable()
    end
    tally.totals[value] = text and (total or 0)
  end
  return tally.totals[value]
end

--- Moves a total by some units, which may be none. Returns the total, whether it moved, and whether it is
--- the overflow's.
---@type fun(move: TallyMove, units: integer): integer, boolean, boolean
local function move_tally(move, units)
  local k, value = move.totals, move.value
  local tally = tallies[k] or { changed = move.changed, totals = {}, moved = {} }
  tallies[k] = tally
  local total = total_of(k, tally, value)
  if not total then
    tally.size = tally.size or total_count(k) - (total_of(k, tally, OVERFLOW) and 1 or 0)
    if tally.size >= move.max_values then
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

local function save_tallies()
  for k, tally in pairs(tallies) do
    for value in pairs(tally.moved) do
      if is_wrong_type(mark_changed(tally.changed, value)) then
        count_unreadable()
        delete(tally.changed)
        log_add(tally.changed, '0', value)
      end
      if tally.rewrite then
        tally.rewrite = false
        delete(k)
      end
      total_set(k, value, digits(tally.totals[value] or 0))
    end
  end
end

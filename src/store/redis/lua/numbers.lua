-- Exact whole-number arithmetic on Lua's doubles. Mirrors src/algorithm/mod.rs.

local MAX_UNITS = 9007199254740992
local CLOCK_TOLERANCE = 5000
local MAX_WINDOW = 315360000000

local floor, fmod, format = math.floor, math.fmod, string.format

--- Some Redis versions would print a round number in exponent form.
---@type fun(number: integer): string
local function digits(number)
  return format('%d', number)
end

--- A stored count, unless it is unreadable.
---@type fun(text: string): integer|nil
local function read_count(text)
  local count = tonumber(text)
  return count and count >= 0 and count <= MAX_UNITS and count % 1 == 0 and count or nil
end

---@type fun(units: integer, more: integer): integer
local function add_units(units, more)
  local sum = units + more
  return sum < MAX_UNITS and sum or MAX_UNITS
end

---@type fun(units: integer, fewer: integer): integer
local function take_units(units, fewer)
  return units > fewer and units - fewer or 0
end

--- Running totals wrap at MAX_UNITS, so that their differences stay exact.
---@type fun(total: integer, units: integer): integer
local function wrapping_add(total, units)
  local gap = MAX_UNITS - total
  return units < gap and total + units or units - gap
end

---@type fun(total: integer, earlier: integer): integer
local function wrapping_sub(total, earlier)
  return total >= earlier and total - earlier or total + (MAX_UNITS - earlier)
end

--- Returns the quotient, saturated, and the remainder of a * b / c, for b and c up to MAX_WINDOW.
---@type fun(a: integer, b: integer, c: integer): integer, integer
local function multiply_divide(a, b, c)
  local product = a * b
  if product < MAX_UNITS then
    local quotient = floor(product / c)
    return quotient, product - quotient * c
  end
  -- Long multiplication by 13 bits of b at a time keeps every step below 2^53.
  local small = fmod(a, c)
  local quotient, remainder, place = 0, 0, 67108864
  for _ = 1, 3 do
    local step = remainder * 8192 + small * (floor(b / place) % 8192)
    remainder = fmod(step, c)
    quotient = quotient * 8192 + (step - remainder) / c
    place = place / 8192
  end
  return add_units((a - small) / c * b, quotient), remainder
end

-- What the other files share. A script gets only the paragraphs that it uses.
--
-- Whole numbers are exact on Lua's doubles up to MAX_UNITS. They go to Redis through `format('%d', ...)`,
-- because some versions would print a round number in exponent form.

local format = string.format

local MAX_UNITS = 9007199254740992

local MAX_WINDOW = 315360000000

local CLOCK_TOLERANCE = 5000

-- A charge's operation and role, and the flags of a reply. See input.rs and reply.rs.
local ALWAYS = 1

local REFUND = 2

local UNDO = 3

local ENFORCED = 1

local FIRST_QUOTA_GROUP = 2

local ROOM, APPLIED = 1, 2

local OVERFLOWED = 4

local LEFT_OVER = 8

--- Whether a `pcall` met a key of another type. Any other error ends the script.
---@type fun(result: any): boolean
local function is_wrong_type(result)
  if type(result) ~= 'table' or not result.err then
    return false
  elseif not string.find(result.err, 'WRONGTYPE') then
    error(result.err)
  end
  return true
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
    local remainder = product % c
    return (product - remainder) / c, remainder
  end
  -- Long multiplication by 13 bits of b at a time keeps every step below 2^53.
  local small = math.fmod(a, c)
  local quotient, remainder, place = 0, 0, 67108864
  for _ = 1, 3 do
    local step = remainder * 8192 + small * (math.floor(b / place) % 8192)
    remainder = math.fmod(step, c)
    quotient = quotient * 8192 + (step - remainder) / c
    place = place / 8192
  end
  return add_units((a - small) / c * b, quotient), remainder
end

--- Stands in for `struct` where a proxy forbids it: reads up to five big-endian numbers of seven bytes each.
---@type fun(layout: string, text: string): ...
local function read_numbers(_, text)
  local numbers = {}
  for at = 0, #text - 1 do
    local index = math.floor(at / 7) + 1
    numbers[index] = (numbers[index] or 0) * 256 + string.byte(text, at + 1)
  end
  return numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]
end

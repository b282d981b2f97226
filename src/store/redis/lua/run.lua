-- The state of one run, which the algorithms share.
--
-- An algorithm is a table of functions over a counter's state, where k indexes KEYS:
--   load(k, charge)                the state that is stored, or an unused one
--   measure(state, charge)         the level and the capacity
--   charge, refund(state, charge)  the new state
--   report(state, charge, at)      appends the state to the reply after `at`, and returns the new end
--   undo(k, state, charge)         the state without what an earlier charge still holds
--   save(k, state, charge)         the only one that writes

---@class Charge What a call asks of one counter. See `Step` in step.rs.
---@field algorithm string
---@field operation 'if_admitted'|'always'|'refund'|'undo'
---@field role 'enforced'|'quota'|'same_quota'|'watched'
---@field cost integer
---@field need integer The free units that this charge needs.
---@field demand integer The free units that the whole call needs on this counter.
---@field repeated boolean|nil
---@field limit integer The units per window.
---@field window integer The window's length, or the end of a fixed window.
---@field size integer
---@field wait_units integer|nil What a leaky bucket drains while the call may wait.
---@field wait_part integer
---@field charged_at integer For an undo, the stamp of the charge.
---@field charged_total integer For an undo, the bucket's running total after the charge.

local input = cjson.decode(ARGV[1])
local now = input[1]
local stored = read_all()
local algorithms, dirty = {}, {}

-- The reply starts with the number of unreadable values.
local reply = { 0 }

local function count_unreadable()
  reply[1] = reply[1] + 1
end

--- Sets a value with its TTL in one command. `ends` is when the value stops mattering.
---@type fun(k: integer, value: string, ends: integer)
local function put(k, value, ends)
  local ttl = digits(take_units(ends, now) + CLOCK_TOLERANCE)
  if not stored[k] then
    if set_new(k, value, ttl) then
      return
    end
    -- A key of another type reads as missing.
    count_unreadable()
  end
  set(k, value, ttl)
end

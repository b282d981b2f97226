-- Decides the run's calls in order, and then saves. Mirrors src/decide/apply.rs.
--
-- A call is the number of its charges, and a key and terms for each. Where the run has vetoes, a flag for
-- that comes first. Where it has tallies, the number of the call's tally moves and their fields come last.
-- The reply holds each charge's flags and its counter's state, and each tally move's flags and total.

--#terms algorithm operation role cost need

--#include start
--#include helpers

local reply, replied = { 0 }, 1
local at, input_end = input[2], #input
while at <= input_end do
  local admitted = true
  --#if vetoes
  admitted, at = input[at] == 0, at + 1
  --#end
  local first, last = at + 1, at + 2 * input[at]
  at = last + 1

  --#if repeats
  -- By key, the level that a counter would have if the charges so far were applied.
  local running = {}
  --#end
  --#if quotas
  local is_spent, groups, spent_groups = {}, 0, 0
  --#end
  for step = first, last, 2 do
    local k, terms = input[step], input[step + 1]
    ---@type any
    local state = states[k]
    if not state then
      --#run load
      states[k] = state
    end
    local level, capacity
    --#run measure
    --#if repeats
    level = running[k] or level
    --#end
    local room = terms.need <= capacity - level
    --#if refunds
    room = room or terms.operation == REFUND
    --#end
    --#if repeats
    if terms.operation == REFUND then
      running[k] = take_units(level, terms.cost)
    elseif room or terms.operation == ALWAYS then
      running[k] = add_units(level, terms.cost)
    end
    --#end
    if not room then
      -- A negative key marks the lack of room, which saves a table.
      input[step] = -k
      admitted = admitted and terms.role ~= ENFORCED
    end
    --#if quotas
    local group = terms.role
    if group >= FIRST_QUOTA_GROUP then
      if is_spent[group] == nil then
        is_spent[group], groups = false, groups + 1
      end
      if not room and not is_spent[group] then
        is_spent[group], spent_groups = true, spent_groups + 1
      end
    end
    --#end
  end
  --#if quotas
  admitted = admitted and (groups == 0 or spent_groups < groups)
  --#end

  for step = first, last, 2 do
    local k, terms = input[step], input[step + 1]
    local flags = ROOM
    if k < 0 then
      k, flags = -k, 0
    end
    ---@type any, integer
    local state, cost = states[k], terms.cost
    -- The units that this charge adds or gives back.
    local moved = ((admitted and flags == ROOM) or terms.operation == ALWAYS) and cost or 0
    --#if refunds
    local left_over = 0
    if terms.operation == REFUND then
      -- selene: allow(unused_variable)
      local level, capacity
      --#run measure
      moved = math.min(cost, level)
      if moved > 0 then
        --#run refund
      end
    elseif moved > 0 then
    --#else
    if moved > 0 then
    --#end
      --#run charge
    end
    if moved > 0 then
      states[k], changed_under[k], flags = state, terms, flags + APPLIED
    end
    --#if refunds
    flags = left_over > 0 and flags + LEFT_OVER or flags
    --#end
    replied = replied + 1
    reply[replied] = flags
    --#run report
    --#if refunds
    if left_over > 0 then
      replied = replied + 1
      reply[replied] = left_over
    end
    --#end
    --#if tallies
    -- The key is no longer needed, and its place keeps this for the tallies.
    input[step] = moved
    --#end
  end

  --#if tallies
  local tally_moves = input[at]
  at = at + 1
  for _ = 1, tally_moves do
    local total, counted, overflowed = move_tally(at, units_to_tally(at, first, admitted))
    reply[replied + 1] = (counted and APPLIED or 0) + (overflowed and OVERFLOWED or 0)
    reply[replied + 2], replied = total, replied + 2
    at = at + TALLY_MOVE_FIELDS
  end
  --#end
end

--#include save

reply[1] = unreadable
return cmsgpack.pack(reply)

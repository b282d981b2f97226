-- Decides the run's calls in order, then writes each changed counter once. Mirrors src/algorithm/decide.rs.
--
-- `steps` holds, for each call, the number of its charges and then a pair for each: an index into KEYS
-- and an index into `charges`. The reply holds, for each charge, its flags and then its counter's state,
-- and after the last charge of a rule with a tally, the tally's flags and total.

local ROOM, APPLIED, OVERFLOWED = 1, 2, 4

local charges, steps = input[2], input[3]
local states, charge_of, rooms = {}, {}, {}
local reply_end = 1
local tally_moves, tally_moves_done, moved = input[4] or {}, 0, {}
local tally_move = tally_moves[1]

if #steps == 0 then
  -- A probe: this write changes nothing, but a replica refuses it.
  expire(1, '1')
end

--- Finds which counters have room, and returns the verdict.
---@type fun(first: integer, last: integer): boolean
local function judge(first, last)
  local admitted, quotas, quotas_over, this_quota_over = true, 0, 0, false
  -- The level that a repeated counter would have if the charges so far were applied.
  local running
  for at = first, last, 2 do
    local k, charge = steps[at], charges[steps[at + 1]]
    local algorithm, operation, role = algorithms[charge.algorithm], charge.operation, charge.role
    local state = states[k]
    if not state then
      state = algorithm.load(k, charge)
      states[k], charge_of[k] = state, charge
    end

    local level, capacity = algorithm.measure(state, charge)
    level = running and running[k] or level
    local room = charge.need <= capacity - level or operation == 'refund'
    if charge.repeated then
      running = running or {}
      if operation == 'refund' then
        running[k] = take_units(level, charge.cost)
      elseif room or operation == 'always' then
        running[k] = add_units(level, charge.cost)
      end
    end
    rooms[at - first + 1] = room

    if role == 'enforced' then
      admitted = admitted and room
    elseif role ~= 'watched' then
      if role == 'quota' then
        quotas, this_quota_over = quotas + 1, false
      end
      if not room and not this_quota_over then
        quotas_over, this_quota_over = quotas_over + 1, true
      end
    end
  end
  return admitted and (quotas == 0 or quotas_over < quotas)
end

--- Moves the next tally by what its rule's charges have just moved: a hit only if all were made.
---@type fun(operation: string)
local function follow_with_tally(operation)
  local least, most = MAX_UNITS, 0
  for at = tally_move.at - 2 * (tally_move.span - 1), tally_move.at, 2 do
    least, most = math.min(least, moved[at]), math.max(most, moved[at])
  end
  local units = (operation == 'refund' or operation == 'undo') and -most or least
  local total, counted, overflowed = move_tally(tally_move, units)
  if operation ~= 'undo' then
    reply[reply_end + 1] = (counted and APPLIED or 0) + (overflowed and OVERFLOWED or 0)
    reply[reply_end + 2], reply_end = total, reply_end + 2
  end
  tally_moves_done = tally_moves_done + 1
  tally_move = tally_moves[tally_moves_done + 1]
end

---@type fun(first: integer, last: integer, admitted: boolean)
local function apply(first, last, admitted)
  for at = first, last, 2 do
    local k, charge = steps[at], charges[steps[at + 1]]
    local algorithm, operation, units = algorithms[charge.algorithm], charge.operation, charge.cost
    local room = rooms[at - first + 1]
    if operation == 'undo' then
      states[k] = algorithm.undo(k, states[k], charge)
    else
      local change = algorithm.charge
      if operation == 'refund' then
        change, units = algorithm.refund, math.min(units, (algorithm.measure(states[k], charge)))
      elseif not (admitted and room) and operation ~= 'always' then
        units = 0
      end
      if units > 0 then
        states[k], dirty[k] = change(states[k], charge), true
      end
      reply[reply_end + 1] = (room and ROOM or 0) + (units > 0 and APPLIED or 0)
      reply_end = algorithm.report(states[k], charge, reply_end + 1)
    end
    if tally_move then
      moved[at] = units
      if at == tally_move.at then
        follow_with_tally(operation)
      end
    end
  end
end

local at, step_count = 1, #steps
while at <= step_count do
  local last = at + 2 * steps[at]
  apply(at + 1, last, judge(at + 1, last))
  at = last + 1
end

for k = 1, #KEYS do
  if dirty[k] then
    local charge = charge_of[k]
    algorithms[charge.algorithm].save(k, states[k], charge)
  end
end

save_tallies()

return cmsgpack.pack(reply)

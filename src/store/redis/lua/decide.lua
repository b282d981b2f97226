-- Decides the run's calls in order, then writes each changed counter once. Mirrors src/algorithm/decide.rs.
--
-- `steps` holds, for each call, the number of its charges and then a pair for each: an index into KEYS
-- and an index into `charges`. The reply holds, for each charge, its flags and then its counter's state.

local ROOM, APPLIED = 1, 2

local charges, steps = input[2], input[3]
local states, charge_of, rooms = {}, {}, {}
local reply_end = 1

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

---@type fun(first: integer, last: integer, admitted: boolean)
local function apply(first, last, admitted)
  for at = first, last, 2 do
    local k, charge = steps[at], charges[steps[at + 1]]
    local algorithm, operation = algorithms[charge.algorithm], charge.operation
    local state, room = states[k], rooms[at - first + 1]
    local flags = room and ROOM or 0
    if charge.cost > 0 then
      if operation == 'undo' then
        state = algorithm.undo(k, state, charge)
      elseif operation == 'refund' then
        if algorithm.measure(state, charge) > 0 then
          state, dirty[k], flags = algorithm.refund(state, charge), true, flags + APPLIED
        end
      elseif (admitted and room) or operation == 'always' then
        state, dirty[k], flags = algorithm.charge(state, charge), true, flags + APPLIED
      end
      states[k] = state
    end
    if operation ~= 'undo' then
      reply[reply_end + 1] = flags
      reply_end = algorithm.report(state, charge, reply_end + 1)
    end
  end
end

local at, step_count = 1, #steps
while at <= step_count do
  local last = at + 2 * steps[at]
  apply(at + 1, last, judge(at + 1, last))
  at = last + 1
end

for k = 1, #charge_of do
  if dirty[k] then
    local charge = charge_of[k]
    algorithms[charge.algorithm].save(k, states[k], charge)
  end
end

return cmsgpack.pack(reply)

-- Makes corrections: takes back the charges of refused calls, and rewinds counters that are far ahead.
--
-- The calls are laid out as in decide.lua. The reply is only the number of unreadable values.

--#terms algorithm operation charged_at cost charged_total

--#include start
--#include helpers

local at, input_end = input[2], #input
while at <= input_end do
  local first, last = at + 1, at + 2 * input[at]
  at = last + 1
  for step = first, last, 2 do
    local k, terms = input[step], input[step + 1]
    local cost, charged_at = terms.cost, terms.charged_at
    local state, changed = states[k], false
    if not state then
      --#run load
    end
    if terms.operation == UNDO then
      --#run undo
    else
      --#run rewind
    end
    states[k] = state
    changed_under[k] = changed and terms or changed_under[k]
  end

  --#if tallies
  local tally_moves = input[at]
  at = at + 1
  for _ = 1, tally_moves do
    undo_tally_move(at)
    at = at + TALLY_MOVE_FIELDS
  end
  --#end
end

--#include save

return cmsgpack.pack({ unreadable })

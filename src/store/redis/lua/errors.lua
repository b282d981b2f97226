-- What to make of a command's error.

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

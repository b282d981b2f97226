-- Reading, where Redis runs scripts as they are.

---@type fun(layout: string, text: string): ...
local decode = struct.unpack

--- Every key's string, or false where it has none.
---@return table<integer, string|false>
local function read_all()
  -- Lua passes fewer than 8,000 values at once.
  local count, chunk = #KEYS, 4000
  local values = redis.call('MGET', unpack(KEYS, 1, math.min(count, chunk)))
  for done = chunk, count - 1, chunk do
    for index, value in ipairs(redis.call('MGET', unpack(KEYS, done + 1, math.min(count, done + chunk)))) do
      values[done + index] = value
    end
  end
  return values
end

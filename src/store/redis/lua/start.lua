-- What every run begins with: its input, and the string under each key.
--
-- `input` holds the time, the index of the first call, and then each different charge's terms. The calls follow.
-- A variable named `terms` is the index of a charge's terms, and `k` is an index into KEYS.

local input = cmsgpack.unpack(ARGV[1])
local now = input[1]

-- How many stored values were not counters.
local unreadable = 0

--#if may_unpack
local stored = redis.call('MGET', unpack(KEYS))
--#else
local stored = {}
for k = 1, #KEYS do
  local text = redis.pcall('GET', KEYS[k])
  if type(text) == 'table' and not string.find(text.err, 'WRONGTYPE') then
    error(text.err)
  end
  stored[k] = type(text) == 'string' and text
end
--#end

-- By key: each counter's state, and for one that has changed, the terms to save it under.
---@type table<integer, any>, table<integer, integer>
local states, changed_under = {}, {}

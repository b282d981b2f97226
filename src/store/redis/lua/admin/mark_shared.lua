-- Checks a reader's last mark in a shared map's head, and marks the latest change. See shared_map.rs.
-- The writes may fail, since a Redis that is out of memory must still be readable.

local seen_lineage, seen_changes, seen_mark = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local places, random = tonumber(ARGV[4]), ARGV[5]

local function place_of(change)
  return string.format('mark:%d', change % places)
end

local function try_to_set(field, value)
  return type(redis.pcall('HSET', KEYS[1], field, value)) == 'number'
end

local head = redis.call('HMGET', KEYS[1], 'lineage', 'changes', place_of(seen_changes))
local lineage, changes, kept_mark = head[1], tonumber(head[2]) or 0, head[3]

local can_tell = seen_mark ~= '' and changes < seen_changes + places
local is_lost = lineage == seen_lineage and (changes < seen_changes or can_tell and kept_mark ~= seen_mark)
-- A new lineage also reaches the readers that look at no marks.
if is_lost and try_to_set('lineage', random) then
  lineage = random
end

local number = string.format('%d:', changes)
local mark = redis.call('HGET', KEYS[1], place_of(changes))
if not mark or string.sub(mark, 1, #number) ~= number then
  mark = try_to_set(place_of(changes), number .. random) and number .. random
end
return { lineage, changes, mark, is_lost and 1 or 0 }

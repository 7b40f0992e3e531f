-- Adds one node's count to an alert's. Returns the count of the period, and 1 if it is firing.
local alert = KEYS[1]
local oldest, newest, amount, lifetime = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4]

if amount ~= '0' then redis.call('HINCRBY', alert, newest, amount) end
redis.call('EXPIRE', alert, lifetime)

local fields, count, is_firing = redis.call('HGETALL', alert), 0, 0
for at = 1, #fields, 2 do
  local slice = tonumber(fields[at])
  if not slice then
    if fields[at + 1] == 'firing' then is_firing = 1 end
  elseif slice < oldest then
    redis.call('HDEL', alert, fields[at])
  else
    count = count + fields[at + 1]
  end
end
return { count, is_firing }

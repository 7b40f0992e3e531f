-- A node's heartbeat. Returns the fleet's secret, the node's rank, how many are alive, and 1 if the
-- node was not among them.
local nodes, secret = KEYS[1], KEYS[2]
local id, offered_secret, lifetime = ARGV[1], ARGV[2], ARGV[3]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A full Redis refuses only a script's first write, and should refuse this one.
local is_new = redis.call('ZADD', nodes, string.format('%d', now + lifetime), id)
redis.call('ZREMRANGEBYSCORE', nodes, '-inf', string.format('%d', now))
redis.call('PEXPIRE', nodes, lifetime)
redis.call('SET', secret, offered_secret, 'NX')

local alive, rank = redis.call('ZRANGE', nodes, '0', '-1'), 0
for _, other in ipairs(alive) do
  if tonumber(other) < tonumber(id) then rank = rank + 1 end
end
return { redis.call('GET', secret), rank, #alive, is_new }

-- Records an alert's new state. Returns 1 to the one node that is to announce it.
local alert, state, is_own, lifetime = KEYS[1], ARGV[1], ARGV[2] == '1', ARGV[3]

local before = redis.call('HGET', alert, 'state')
-- If Redis has lost the notice, the recovery is left to the node that sent it.
if before == state or (state == 'recovered' and not before and not is_own) then return 0 end
redis.call('HSET', alert, 'state', state)
redis.call('EXPIRE', alert, lifetime)
return 1

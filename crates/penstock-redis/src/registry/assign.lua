-- Gives keys a tier, or takes theirs away if the tier is no text, and notes the change.
local tiers, changes, secret = KEYS[1], KEYS[2], KEYS[3]
local tier, digests, their_secret, changes_kept = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

-- Digests made with another secret would belong to nobody.
if redis.call('GET', secret) ~= their_secret then
  return redis.error_reply('ERR this node has not yet joined the others; try again')
end

-- A full Redis refuses only a script's first write, and should refuse this one.
redis.call('XADD', changes, 'MAXLEN', changes_kept, '*', 'tier', tier, 'keys', digests)

local words = {}
for at = 1, #digests, 16 do
  words[#words + 1] = string.sub(digests, at, at + 15)
  if tier ~= '' then words[#words + 1] = tier end
end
redis.call(tier == '' and 'HDEL' or 'HSET', tiers, unpack(words))

-- What assign.lua and restore.lua begin with.
local tiers, changes, secret = KEYS[1], KEYS[2], redis.call('GET', KEYS[3]) or ''
local their_secret, changes_kept, tier, digests = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

-- Digests made with another secret would belong to nobody.
if secret:sub(1, 16) ~= their_secret then
  return redis.error_reply('ERR this node has not yet joined the others; try again')
end

-- Gives keys a tier, or takes theirs away if the tier is no text.
local function assign(hash, name, keys)
  local words = {}
  for at = 1, #keys, 16 do
    words[#words + 1] = keys:sub(at, at + 15)
    if name ~= '' then words[#words + 1] = name end
  end
  if #words > 0 then redis.call(name == '' and 'HDEL' or 'HSET', hash, unpack(words)) end
end

-- A full Redis refuses only a script's first write, which should be this one.
local function note_change()
  redis.call('XADD', changes, 'MAXLEN', changes_kept, '*', 'tier', tier, 'keys', digests)
end

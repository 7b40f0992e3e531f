-- One step in putting back a node's copy of the assignments, as they were at `revision`. Returns 0,
-- and does nothing, unless Redis has lost that revision.
--
-- The copy gathers in a draft, which nodes at one revision share. The last step gives its `total`.
local restored, draft, revision, total = KEYS[4], KEYS[5], ARGV[5], tonumber(ARGV[6])
local call = redis.call

local function parts(id)
  local millis, sequence = id:match('(%d+)-(%d+)')
  return tonumber(millis), tonumber(sequence)
end

local millis, sequence = parts(revision)
local restored_millis, restored_sequence = parts(call('GET', restored) or '0-0')
local is_covered = millis < restored_millis or millis == restored_millis and sequence <= restored_sequence
local nearest = call('XREVRANGE', changes, revision, '-', 'COUNT', 1)[1]
local is_trimmed = not nearest and call('XLEN', changes) >= tonumber(changes_kept)
if is_covered or is_trimmed or nearest and nearest[1] == revision then return 0 end

if not total then
  assign(draft, tier, digests)
  call('EXPIRE', draft, 60)
  return 1
elseif call('HLEN', draft) < total then
  return redis.error_reply('ERR the assignments were lost again on their way back')
end

-- A change of no keys tells every node to read them all again.
note_change()
call('UNLINK', tiers)
if total > 0 then
  call('PERSIST', draft)
  call('RENAME', draft, tiers)
end
-- What has been assigned since the loss is newer than the copy.
for _, change in ipairs(call('XRANGE', changes, revision, '+')) do
  assign(tiers, change[2][2], change[2][4])
end
call('SET', restored, revision)
return 1

-- Concurrency. The key is a sorted set with a member for each holder, which spells its id and its
-- slots, scored by the millisecond at which it lapses. The member '' scores minus the total.
--
-- In place of a next state, these transitions return a function that makes the change.

-- The slots that are held, and whether any holder has lapsed.
local function count_slots(key)
  local held = -(call('ZSCORE', key, '') or 0)
  local lapsed = call('ZRANGEBYSCORE', key, '0', format('%d', redis_now / 1000))
  for _, holder in ipairs(lapsed) do held = held - unpack_state('<d', holder, 9) end
  return held > 0 and held or 0, #lapsed > 0
end

-- Holder `id`, who had `before` slots, now has `after` for another `lifetime`.
local function change_slots(key, held, any_lapsed, id, before, after, lifetime)
  if any_lapsed then call('ZREMRANGEBYSCORE', key, '0', format('%d', redis_now / 1000)) end
  if before > 0 then held = held - before * call('ZREM', key, pack('<dd', id, before)) end
  if after > 0 then
    local lapses = format('%d', (redis_now + lifetime) / 1000)
    held = held + after * call('ZADD', key, lapses, pack('<dd', id, after))
  end
  if held <= 0 then return call('DEL', key) end
  call('ZADD', key, format('%d', -held), '')
  call('PEXPIREAT', key, format('%d', call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]))
end

-- Grants while at most `most` slots are held.
local function slots(most, cost, id, lifetime)
  return function(_, key)
    local held, any_lapsed = count_slots(key)
    return pack('<d', held), held <= most, cost > 0 and function()
      change_slots(key, held, any_lapsed, id, 0, cost, lifetime)
    end
  end
end

-- Renews or frees slots, whatever the limit.
local function hold(id, before, after, lifetime)
  return function(_, key)
    local held, any_lapsed = count_slots(key)
    change_slots(key, held, any_lapsed, id, before, after, lifetime)
    return false, true
  end
end

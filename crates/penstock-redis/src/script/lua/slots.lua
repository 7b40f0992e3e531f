-- Concurrency. A holder has an id, some slots, and the millisecond at which they lapse.
--
-- A few holders are a string that lists those three numbers for each. More are a sorted set, so
-- that a step does not cost more with each: a member spells a holder's id and slots, and is scored
-- by when it lapses, and the member '' scores minus the total.
local HOLDER, LONGEST_LIST = 24, 16 * 24
local millis, holders_used = (redis_now - redis_now % 1000) / 1000, 0

-- A list without `id` and those who have lapsed, its slots, and when the last of them lapses.
local function prune(list, id)
  local held, last, at = 0, 0, 1
  if #list % HOLDER > 0 then list = '' end
  while at < #list do
    local holder, count, lapses = unpack_state('<ddd', list, at)
    if lapses > millis and holder ~= id then
      held, last, at = held + count, lapses > last and lapses or last, at + HOLDER
    else
      list = #list == HOLDER and '' or list:sub(1, at - 1) .. list:sub(at + HOLDER)
    end
  end
  return list, held, last
end

-- The slots of a set, and what changes them. In that, holder `id` had `before`, and has `after`.
local function read_set(key, held, id, before, after, lapses)
  local lapsed = call('ZRANGEBYSCORE', key, '0', format('%d', millis))
  for _, holder in ipairs(lapsed) do held = held - unpack_state('<d', holder, 9) end

  return held > 0 and held or 0, function()
    if #lapsed > 0 then call('ZREMRANGEBYSCORE', key, '0', format('%d', millis)) end
    if before > 0 then held = held - before * call('ZREM', key, pack('<dd', id, before)) end
    if after > 0 then
      held = held + after * call('ZADD', key, format('%d', lapses), pack('<dd', id, after))
      call('PEXPIREAT', key, format('%d', call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]))
    end
    if held <= 0 then return '', 0 end
    call('ZADD', key, format('%d', -held), '')
    return false
  end
end

-- The slots that are held, and then the next state and when it is idle, if this step's holder, who
-- had `before` slots, is to have `after` for another `lifetime`.
local function change_slots(state, key, before, after, lifetime)
  holders_used = holders_used + 1
  local id, lapses = holders[holders_used], millis + lifetime
  local minus_total = not state and call('ZSCORE', key, '')
  if minus_total then return read_set(key, -minus_total, id, before, after, lapses) end

  local list, held, last = prune(state or '', id)
  if after > 0 then
    list, last = list .. pack('<ddd', id, after, lapses), lapses > last and lapses or last
  end
  -- While a slot moves to another shard, its keys can be deleted here but not made.
  if #list <= LONGEST_LIST or type(redis.pcall('EXISTS', key .. '?')) == 'table' then
    return held, list, last * 1000 - redis_now + now
  end
  return held, function()
    call('DEL', key)
    for at = 1, #list, HOLDER do
      call('ZADD', key, format('%d', unpack_state('<d', list, at + 16)), list:sub(at, at + 15))
    end
    call('ZADD', key, format('%d', -(held + after)), '')
    call('PEXPIREAT', key, format('%d', last))
    return false
  end
end

-- Grants while at most `most` slots are held.
local function slots(most, cost, lifetime)
  return function(state, key)
    local held, next_state, idle_at = change_slots(state, key, 0, cost, lifetime)
    if cost == 0 then return pack('<d', held), held <= most end
    return pack('<d', held), held <= most, next_state, idle_at
  end
end

-- Renews or frees slots, whatever the limit.
local function hold(before, after, lifetime)
  return function(state, key)
    local _, next_state, idle_at = change_slots(state, key, before, after, lifetime)
    return false, true, next_state, idle_at
  end
end

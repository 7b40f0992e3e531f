-- The twin of algorithm/sliding.rs and log.rs. A log is its total and then, oldest first, entries of
-- 16 bytes: when they leave, and how many permits. The short form is one entry with no total.

local function lengthen(log)
  local leaves, permits = unpack_state('<dI4', log)
  return pack('<ddd', permits, leaves, permits)
end

-- Grants while at most `most` permits are used.
local function sliding(most, cost, period, slice)
  local leaves, into_slice = now + period, now % slice

  return function(state)
    local used, oldest, size = 0, 9, state and #state or 0
    local newest, newest_permits
    if size == SHORT then
      newest, newest_permits = unpack_state('<dI4', state)
      used, size = newest_permits, 24
    elseif size > 8 then
      used, newest, newest_permits = unpack_state('<ddd', state)
    end
    while oldest < size and newest <= now do
      used, oldest = used - newest_permits, oldest + 16
      if oldest < size then newest, newest_permits = unpack_state('<dd', state, oldest) end
    end
    if oldest + 16 < size then newest, newest_permits = unpack_state('<dd', state, size - 15) end

    -- In place of a long log, Rust sees a short one that gives the same answer.
    local seen = state
    if size > 56 and used > most and most >= 0 then
      local freed, at, frees_at, permits = 0, oldest, 0, 0
      while used - freed > most do
        frees_at, permits, at = unpack_state('<dd', state, at)
        freed = freed + permits
      end
      seen = pack('<ddddd', used, frees_at, freed, newest, used - freed)
    elseif size > 56 then
      seen = pack('<ddd', used, newest, used)
    end
    if used > most or cost == 0 then return seen, used <= most end

    local permits = cost < CEILING - used and cost or CEILING - used
    local total, last, kept = used + permits, leaves, size
    if oldest < size and leaves - newest <= into_slice then
      last, permits, kept = newest > leaves and newest or leaves, newest_permits + permits, size - 16
    end
    if oldest > kept and permits < 2 ^ 32 then return seen, true, pack('<dI4', last, permits), last end
    local earlier = oldest > kept and '' or (#state == SHORT and lengthen(state) or state):sub(oldest, kept)
    return seen, true, pack('<dc0dd', total, earlier, last, permits), last
  end
end

-- Takes permits out of the entry that holds those which leave at `leaves`. A credit has no such
-- time, and takes the newest. An emptied entry goes.
local function sliding_refund(permits, leaves)
  return function(state)
    if not state or leaves and leaves <= now then return false, true end
    if #state == SHORT then state = lengthen(state) end
    local function newest() return #state > 8 and unpack_state('<d', state, #state - 15) or 0 end
    local function take(at, wanted)
      local total, its_leaves, held = unpack_state('<d', state), unpack_state('<dd', state, at)
      local taken = math.min(wanted, held)
      local entry = taken < held and pack('<dd', its_leaves, held - taken) or ''
      state = pack('<d', total - taken) .. state:sub(9, at - 1) .. entry .. state:sub(at + 16)
      local size = #state
      while size > 8 and unpack_state('<d', state, size - 7) == 0 do size = size - 16 end
      state = state:sub(1, size)
      return taken
    end

    if not leaves then
      local left = permits
      while left > 0 and newest() > now do left = left - take(#state - 15, left) end
    elseif newest() >= leaves then
      local at = #state - 15
      while at > 9 and unpack_state('<d', state, at - 16) >= leaves do at = at - 16 end
      take(at, permits)
    end
    return false, true, state, newest()
  end
end

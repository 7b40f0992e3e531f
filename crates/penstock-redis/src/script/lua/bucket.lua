-- The twin of algorithm/bucket.rs and algorithm/warm_up.rs. An amount is a pair: whole
-- microseconds, and ticks, of which a microsecond has `units`.

-- Returns the level, with its count; then the ledger and the warmth, which are nil if not kept.
local function read_bucket(state)
  local size = #state
  if size == SHORT then
    local full_at, ticks, units = unpack_state('<dHH', state)
    return full_at, ticks, units, 0
  elseif size == 26 then
    local full_at, ticks, units, cold_ticks, coldness, cools_in, cold_in =
      unpack_state('<dHHHI4I4I4', state)
    return full_at, ticks, units, 0, nil, nil, coldness, cold_ticks, full_at + cools_in, full_at + cold_in
  end
  local full_at, ticks, units, decimals = unpack_state('<dddB', state)
  local since, charged
  if size == 41 or size == 73 then since, charged = unpack_state('<dd', state, size - 15) end
  if size < 57 then return full_at, ticks, units, decimals, since, charged end
  return full_at, ticks, units, decimals, since, charged, unpack_state('<dddd', state, 26)
end

-- Takes what `read_bucket` returns, and gives the state and when it is idle.
local function write_bucket(full_at, ticks, units, decimals, since, charged,
                            coldness, cold_ticks, cools_at, cold_at)
  local idle_at = ticks > 0 and full_at + 1 or full_at
  local is_small = not since and decimals == 0 and units <= 65535
  if not coldness then
    if is_small then return pack('<dHH', full_at, ticks, units), idle_at end
    return pack(since and '<dddBdd' or '<dddB', full_at, ticks, units, decimals, since, charged), idle_at
  end
  if cold_at > idle_at then idle_at = cold_at end
  if is_small and coldness < 2 ^ 32 and cold_at - full_at < 2 ^ 32 then
    return pack('<dHHHI4I4I4', full_at, ticks, units, cold_ticks, coldness,
                cools_at - full_at, cold_at - full_at), idle_at
  end
  return pack(since and '<dddBdddddd' or '<dddBdddd', full_at, ticks, units, decimals,
              coldness, cold_ticks, cools_at, cold_at, since, charged), idle_at
end

-- The level that owes as many permits at another count.
local function restate(full_at, ticks, old_units, old_decimals, units, decimals)
  if full_at < now then return now, 0 end
  local micros, growth = full_at - now, 1
  if decimals >= old_decimals then
    growth = 10 ^ (decimals - old_decimals)
  else
    local shrink = 10 ^ (old_decimals - decimals)
    local odd = micros % shrink
    local whole, rest = multiply_divide(odd, old_units, shrink)
    micros, ticks = (micros - odd) / shrink, whole + math.ceil((rest + ticks) / shrink)
  end
  local whole, rest = multiply_divide(micros, old_units, units)
  local carry, left = multiply_divide(rest + ticks, growth, units)
  return math.min(now + whole * growth + carry, CEILING), left
end

-- How much longer than one gap each the permits take that warm a bucket up from `coldness`.
local function cold_area(coldness, warm_up)
  local side, divisor = 2 * coldness - warm_up, 2 * warm_up
  if side <= 0 then return 0 end
  if warm_up > 2 ^ 34 then return (multiply_divide(side, side, divisor)) end
  -- The same, but quicker: up to four hours, long division in two digits stays below 2^53.
  local low = side % 2 ^ 17
  local upper = (side - low) / 2 ^ 17 * side
  local carry = upper % divisor
  local lower = carry * 2 ^ 17 + low * side
  return (upper - carry) / divisor * 2 ^ 17 + (lower - lower % divisor) / divisor
end

-- Grants while the debt is at most `most`. A `cost` of zero charges nothing, and any other takes
-- `price` to refill.
local function bucket(units, decimals, most, most_ticks, cost, price, price_ticks,
                      reserve, debt_as_time, warm_up, three_gaps, three_gaps_ticks)
  return function(state)
    local full_at, ticks, old_units, old_decimals = 0, 0, units, decimals
    local since, charged, coldness, cold_ticks, cools_at, cold_at
    if state then
      full_at, ticks, old_units, old_decimals, since, charged, coldness, cold_ticks, cools_at, cold_at =
        read_bucket(state)
    end
    local was_idle_at = ticks > 0 and full_at + 1 or full_at

    if old_units ~= units or old_decimals ~= decimals then
      cold_ticks = 0
      if debt_as_time == 1 then
        full_at, ticks = was_idle_at, 0
      else
        full_at, ticks = restate(full_at, ticks, old_units, old_decimals, units, decimals)
      end
    end
    if full_at < now then full_at, ticks = now, 0 end
    if full_at - now > most or full_at - now == most and ticks > most_ticks then return state, false end
    if cost == 0 then return state, true end

    full_at, ticks = full_at + price, ticks + price_ticks
    if ticks >= units then full_at, ticks = full_at + 1, ticks - units end

    if since and was_idle_at > now then
      charged = charged + cost
      -- A count that a double cannot hold starts again, where no earlier receipt can rely on it.
      if charged > CEILING then since, charged = now + 1, 0 end
    else
      since, charged = reserve == 1 and now, cost
    end
    if warm_up == 0 then
      if full_at > CEILING then full_at = CEILING end
      return state, true, write_bucket(full_at, ticks, units, decimals, since, charged)
    end

    if coldness and now >= cools_at and now > was_idle_at then coldness = coldness + (now - was_idle_at) end
    if not coldness or now >= cold_at or coldness >= warm_up then coldness, cold_ticks = warm_up, 0 end
    local area_before = cold_area(coldness, warm_up)
    coldness, cold_ticks = coldness - price, cold_ticks - price_ticks
    if cold_ticks < 0 then coldness, cold_ticks = coldness - 1, cold_ticks + units end
    if coldness < 0 then coldness, cold_ticks = 0, 0 end
    full_at = full_at + (area_before - cold_area(coldness, warm_up))
    if full_at > CEILING then full_at = CEILING end

    cools_at = full_at + three_gaps + (ticks + three_gaps_ticks >= units and 2 or 1)
    cold_at = (ticks > 0 and full_at + 1 or full_at) + (warm_up - coldness)
    if cools_at > CEILING then cools_at = CEILING end
    if cold_at < cools_at then cold_at = cools_at elseif cold_at > CEILING then cold_at = CEILING end
    return state, true, write_bucket(full_at, ticks, units, decimals, since, charged,
                                     coldness, cold_ticks, cools_at, cold_at)
  end
end

-- The twin of `give_back` in algorithm/refund.rs. A credit has no receipt, so no `charge`.
local function bucket_refund(permits, units, decimals, period, burst, queue, debt_as_time,
                             withdraw, charge, at, mark)
  return function(state)
    if not state then return false, true end
    local full_at, ticks, its_units, its_decimals, since, charged, coldness, cold_ticks, cools_at, cold_at =
      read_bucket(state)
    if full_at < now or full_at == now and ticks == 0 then return false, true end
    if debt_as_time == 1 and (its_units ~= units or its_decimals ~= decimals) then
      if ticks > 0 then full_at = full_at + 1 end
      ticks, cold_ticks, its_units, its_decimals = 0, 0, units, decimals
    end

    local NONE, debt = { 0, 0 }, { full_at - now, ticks }
    local function less(a, b) return a[1] < b[1] or a[1] == b[1] and a[2] < b[2] end
    local function least(a, b) return less(a, b) and a or b end
    local function minus(a, b)
      if less(a, b) then return NONE end
      return a[2] < b[2] and { a[1] - b[1] - 1, a[2] - b[2] + its_units } or { a[1] - b[1], a[2] - b[2] }
    end
    local function time_for(count)
      local whole, rest = multiply_divide(period, count, its_units)
      local carry, left = multiply_divide(rest, 10 ^ its_decimals, its_units)
      return { whole * 10 ^ its_decimals + carry, left }
    end

    local asked = time_for(permits)
    local refund = asked
    if charge then
      -- The permits charged since, if the ledger knows.
      local later = since and since <= at and charged >= mark and charged - mark
      local unrefilled, uncovered = NONE, NONE
      if its_units == units and its_decimals == decimals then
        unrefilled = minus(time_for(charge), { math.max(now - at, 0), 0 })
      end
      if later and (later == 0 or not coldness and debt_as_time == 0) then
        uncovered = minus(debt, time_for(later))
      end
      refund = least(refund, less(unrefilled, uncovered) and uncovered or unrefilled)

      if withdraw == 1 or queue > 0 and less(time_for(burst), debt) then
        refund = least(refund, later and time_for(math.max(charge - later, 0)) or NONE)
      end
      if later == 0 and permits == charge and not less(refund, least(debt, asked)) then
        charged = charged - permits
      end
    end
    debt = minus(debt, refund)
    return false, true, write_bucket(now + debt[1], debt[2], its_units, its_decimals, since, charged,
                                     coldness, cold_ticks, cools_at, cold_at)
  end
end

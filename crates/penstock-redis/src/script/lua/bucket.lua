-- The twin of algorithm/bucket.rs and algorithm/warm_up.rs. An amount is a pair: whole
-- microseconds, and ticks, of which a microsecond has `units`.

local function read_bucket(state)
  local it, size = {}, #state
  it.full_at, it.ticks, it.units, it.decimals = unpack_state('<dddB', state)
  if size >= 57 then
    it.coldness, it.cold_ticks, it.cools_at, it.cold_at = unpack_state('<dddd', state, 26)
  end
  if size == 41 or size == 73 then it.since, it.charged = unpack_state('<dd', state, size - 15) end
  it.idle_at = it.ticks > 0 and it.full_at + 1 or it.full_at
  return it
end

local function write_bucket(it)
  local state = pack('<dddB', it.full_at, it.ticks, it.units, it.decimals)
  local idle_at = it.ticks > 0 and it.full_at + 1 or it.full_at
  if it.coldness then
    state = state .. pack('<dddd', it.coldness, it.cold_ticks, it.cools_at, it.cold_at)
    idle_at = math.max(idle_at, it.cold_at)
  end
  return it.since and state .. pack('<dd', it.since, it.charged) or state, idle_at
end

-- The level that owes as many permits as `old`, at another count.
local function restate(old, units, decimals)
  if old.full_at < now then return now, 0 end
  local micros, ticks, growth = old.full_at - now, old.ticks, 1
  if decimals >= old.decimals then
    growth = 10 ^ (decimals - old.decimals)
  else
    local shrink = 10 ^ (old.decimals - decimals)
    local odd = micros % shrink
    local whole, rest = multiply_divide(odd, old.units, shrink)
    micros, ticks = (micros - odd) / shrink, whole + math.ceil((rest + ticks) / shrink)
  end
  local whole, rest = multiply_divide(micros, old.units, units)
  local carry, left = multiply_divide(rest + ticks, growth, units)
  return math.min(now + whole * growth + carry, CEILING), left
end

-- Grants while the debt is at most `most`. A `cost` of zero charges nothing, and any other takes
-- `price` to refill.
local function bucket(units, decimals, most, most_ticks, cost, price, price_ticks,
                      reserve, debt_as_time, warm_up, three_gaps, three_gaps_ticks)
  local is_plain = reserve == 0 and warm_up == 0

  -- The level after the charge, or nothing if it is refused.
  local function pour(full_at, ticks, surcharge)
    if full_at < now then full_at, ticks = now, 0 end
    local debt = full_at - now
    if debt > most or debt == most and ticks > most_ticks then return end
    full_at, ticks = full_at + price + surcharge, ticks + price_ticks
    if ticks >= units then full_at, ticks = full_at + 1, ticks - units end
    return full_at < CEILING and full_at or CEILING, ticks
  end

  -- With a warm-up, a ledger or a changed count.
  local function pour_in_full(state)
    local old = read_bucket(state or pack('<dddB', 0, 0, units, decimals))
    local same_count = old.units == units and old.decimals == decimals
    local new, surcharge = { units = units, decimals = decimals }, 0

    if warm_up > 0 then
      local before, ticks = warm_up, 0
      if old.coldness and now < old.cold_at then
        local pause = now < old.cools_at and 0 or math.max(now - old.idle_at, 0)
        if old.coldness + pause < warm_up then
          before, ticks = old.coldness + pause, same_count and old.cold_ticks or 0
        end
      end
      new.coldness, new.cold_ticks = before - price, ticks - price_ticks
      if new.cold_ticks < 0 then
        new.coldness, new.cold_ticks = new.coldness - 1, new.cold_ticks + units
      end
      if new.coldness < 0 then new.coldness, new.cold_ticks = 0, 0 end
      local function area(coldness)
        local twice_above_half = math.max(2 * coldness - warm_up, 0)
        return (multiply_divide(twice_above_half, twice_above_half, 2 * warm_up))
      end
      surcharge = area(before) - area(new.coldness)
    end

    local full_at, ticks = old.full_at, old.ticks
    if not same_count and debt_as_time == 1 then
      full_at, ticks = old.idle_at, 0
    elseif not same_count then
      full_at, ticks = restate(old, units, decimals)
    end
    new.full_at, new.ticks = pour(full_at, ticks, surcharge)
    if not new.full_at or cost == 0 then return state, new.full_at end

    if warm_up > 0 then
      local carry = new.ticks + three_gaps_ticks >= units and 1 or 0
      local idle_at = new.ticks > 0 and new.full_at + 1 or new.full_at
      new.cools_at = math.min(new.full_at + three_gaps + carry + 1, CEILING)
      new.cold_at = math.min(math.max(new.cools_at, idle_at + (warm_up - new.coldness)), CEILING)
    end
    if old.since and old.idle_at > now then
      new.since, new.charged = old.since, old.charged + cost
    elseif reserve == 1 then
      new.since, new.charged = now, cost
    end
    -- A count that a double cannot hold starts again, where no earlier receipt can rely on it.
    if new.since and new.charged > CEILING then new.since, new.charged = now + 1, 0 end
    return state, true, write_bucket(new)
  end

  if not is_plain then return pour_in_full end
  return function(state)
    local full_at, ticks = 0, 0
    if state then
      local its_units, its_decimals
      full_at, ticks, its_units, its_decimals = unpack_state('<dddB', state)
      if #state > 25 or its_units ~= units or its_decimals ~= decimals then
        return pour_in_full(state)
      end
    end
    full_at, ticks = pour(full_at, ticks, 0)
    if not full_at or cost == 0 then return state, full_at end
    local idle_at = ticks > 0 and full_at + 1 or full_at
    return state, true, pack('<dddB', full_at, ticks, units, decimals), idle_at
  end
end

-- The twin of `give_back` in algorithm/refund.rs. A credit has no receipt, so no `charge`.
local function bucket_refund(permits, units, decimals, period, burst, queue, withdraw, charge, at, mark)
  return function(state)
    local it = state and read_bucket(state)
    if not it or it.idle_at <= now then return false, true end

    local NONE, debt = { 0, 0 }, { it.full_at - now, it.ticks }
    local function less(a, b) return a[1] < b[1] or a[1] == b[1] and a[2] < b[2] end
    local function least(a, b) return less(a, b) and a or b end
    local function minus(a, b)
      if less(a, b) then return NONE end
      return a[2] < b[2] and { a[1] - b[1] - 1, a[2] - b[2] + it.units } or { a[1] - b[1], a[2] - b[2] }
    end
    local function time_for(count)
      local whole, rest = multiply_divide(period, count, it.units)
      local carry, ticks = multiply_divide(rest, 10 ^ it.decimals, it.units)
      return { whole * 10 ^ it.decimals + carry, ticks }
    end

    local asked = time_for(permits)
    local refund = asked
    if charge then
      -- The permits charged since, if the ledger knows.
      local later = it.since and it.since <= at and it.charged >= mark and it.charged - mark
      local unrefilled, uncovered = NONE, NONE
      if it.units == units and it.decimals == decimals then
        unrefilled = minus(time_for(charge), { math.max(now - at, 0), 0 })
      end
      if later and (later == 0 or not it.coldness) then uncovered = minus(debt, time_for(later)) end
      refund = least(refund, less(unrefilled, uncovered) and uncovered or unrefilled)

      if withdraw == 1 or queue > 0 and less(time_for(burst), debt) then
        refund = least(refund, later and time_for(math.max(charge - later, 0)) or NONE)
      end
      if later == 0 and permits == charge and not less(refund, least(debt, asked)) then
        it.charged = it.charged - permits
      end
    end
    debt = minus(debt, refund)
    it.full_at, it.ticks = now + debt[1], debt[2]
    return false, true, write_bucket(it)
  end
end

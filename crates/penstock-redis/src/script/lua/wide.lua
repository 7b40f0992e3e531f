-- The quotient and remainder of a * b / c, where the product may be too long for a double. The
-- remainder is always exact, and the quotient is unless it is past CEILING.
local function multiply_divide(a, b, c)
  if a * b <= CEILING then
    local rest = a * b % c
    return (a * b - rest) / c, rest
  end
  local quotient, rest = 0, 0
  local addend_rest = a % c
  local addend = (a - addend_rest) / c
  while b > 0 do
    if b % 2 == 1 then
      quotient, rest, b = quotient + addend, rest + addend_rest, b - 1
      if rest >= c then quotient, rest = quotient + 1, rest - c end
    end
    addend, addend_rest, b = addend * 2, addend_rest * 2, b / 2
    if addend_rest >= c then addend, addend_rest = addend + 1, addend_rest - c end
  end
  return quotient, rest
end

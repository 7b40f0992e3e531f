-- The state transitions of the crate `penstock`, on Redis's clock. The files of this folder are
-- joined into one script, with this one first and main.lua last.
--
-- Each of the others offers functions that take a step's numbers and make a transition:
--
--     transition(state, key) -> seen, granted, next_state, idle_at
--
-- `state` is the key's string, or false. `seen` goes back to Rust, which works out the answer from
-- it. `next_state` is kept until `idle_at`, if every step of the request was granted. A key that is
-- not a string has a function in its place, which makes the change and returns those two.
--
-- Numbers are doubles, so all stay at or below CEILING, where they are exact.
local CEILING = 2 ^ 53 - 1
-- The usual states have a form of this many bytes, which with its header fills one allocation of 32.
local SHORT = 12
local call, pack, unpack_state, format = redis.call, struct.pack, struct.unpack, string.format

local valid_from, valid_until, operations, steps, holders, now, calendar =
  cmsgpack.unpack(table.remove(ARGV))

local time = call('TIME')
local redis_now = time[1] * 1000000 + time[2]
if redis_now < valid_from or redis_now >= valid_until then
  -- Nobody waits for the answer any more, or the windows were worked out for another time.
  return { pack('<d', redis_now) }
end

-- Redis expires keys by its own clock, so a manual one, which may stand still, gets a day's grace.
local expiry_shift = now and redis_now - now + 86400000000 or 0
now, calendar = now or redis_now, calendar or redis_now

//! Warm-up: a cold bucket's permits take up to three gaps each to refill.
//!
//! Coldness is a length of time, from the whole warm-up `W` down to zero, and each permit takes one
//! gap off it. Its lower half is free. In the upper half the price falls in a straight line:
//!
//! ```text
//!     price      3 gaps |          /
//!     of a              |        /          The area above the one-gap line, from W/2 up to a
//!     permit      1 gap |______/            coldness c, is 2 * (c - W/2)^2 / W. A charge pays
//!                       +------+----+       the difference between two such areas, so rounding
//!                       0     W/2   W       them to microseconds never adds up.
//! ```
//!
//! A bucket that has been full for more than three gaps gains all of that time as coldness. A
//! shorter pause does not count, or a steady client below the rate would never get warm.

use std::num::NonZeroU64;

use super::bucket::product;
use super::{Bucket, BucketState, CEILING, Level};

/// How warm a bucket is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warmth {
    /// The whole microseconds of its coldness after the last charge.
    pub coldness: u64,
    /// The ticks past them, as in its [`Level`].
    pub ticks: u64,
    /// From this time on, the pause since the bucket was full counts.
    pub cools_at: u64,
    /// From this time on it is as cold as a new one.
    pub cold_at: u64,
}

/// What a charge would do to a bucket's warmth.
#[derive(Clone, Copy)]
pub(super) struct Warming {
    pub(super) surcharge: u64,
    length: u64,
    coldness: u128,
}

impl Bucket {
    pub(super) fn warm(
        &self,
        state: &BucketState,
        length: NonZeroU64,
        now: u64,
        cost: u64,
    ) -> Warming {
        let per_micro = self.count.units;
        let coldest = product(length.get(), per_micro);
        let before = state.warmth.filter(|warmth| now < warmth.cold_at).map_or(coldest, |warmth| {
            let pause =
                if now < warmth.cools_at { 0 } else { now.saturating_sub(state.level.idle_at()) };
            let ticks = if state.level.count == self.count { warmth.ticks } else { 0 };
            coldest.min(product(warmth.coldness + pause, per_micro) + u128::from(ticks))
        });
        let after = before.saturating_sub(self.ticks(cost));
        let area = |coldness: u128| {
            let twice_above_half =
                (2 * (coldness / u128::from(per_micro))).saturating_sub(length.get().into());
            (twice_above_half * twice_above_half / (2 * u128::from(length.get()))) as u64
        };
        Warming { surcharge: area(before) - area(after), length: length.get(), coldness: after }
    }
}

impl Warming {
    /// The warmth to keep beside `level`, which the charge has just set.
    pub(super) fn warmth(&self, bucket: &Bucket, level: Level) -> Warmth {
        let per_micro = u128::from(bucket.count.units);
        let (coldness, ticks) =
            ((self.coldness / per_micro) as u64, (self.coldness % per_micro) as u64);
        let (three_gaps, extra) = bucket.time_for(3);
        let cools_at =
            level.full_at + three_gaps + u64::from(level.ticks + extra >= bucket.count.units) + 1;
        let cold_at = cools_at.max(level.idle_at() + self.length - coldness);
        Warmth { coldness, ticks, cools_at: cools_at.min(CEILING), cold_at: cold_at.min(CEILING) }
    }
}

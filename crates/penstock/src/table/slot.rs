//! One key's state in 32 bytes.

use super::Digest;
use crate::algorithm::{Ask, BucketState, Level, Log, Mechanism, Now, State, Window};
use crate::{Count, Decision};

/// A [`State`] and its key. The usual states need no second trip to memory.
///
/// `full` is the usage at which the key is exhausted: the count of a window, and for a bucket the
/// time until it has refilled. It ranks keys for eviction, when their limits are not at hand.
#[derive(Clone, Debug, Default)]
#[repr(u8, align(32))]
pub(super) enum Slot {
    #[default]
    Vacant,
    Bucket {
        decimals: u8,
        full: Rough,
        key: Packed,
        full_at: u64,
        ticks: u32,
        units: u32,
    },
    Window {
        full: Rough,
        key: Packed,
        window: Window,
    },
    Log {
        full: Rough,
        key: Packed,
        idle_at: u64,
        log: Log,
    },
    /// A log of one entry, as that of every newcomer is.
    Lone {
        full: Rough,
        key: Packed,
        idle_at: u64,
        permits: u64,
    },
    Held {
        key: Packed,
        held: u64,
    },
    /// A bucket with a warm-up, a ledger or a count past 32 bits.
    Large {
        full: Rough,
        key: Packed,
        idle_at: u64,
        bucket: Box<BucketState>,
    },
}

/// A [`Digest`] without padding.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub(super) struct Packed {
    check: u32,
    place: u64,
}

const _: () = assert!(size_of::<Slot>() == 32);

/// A number rounded down to eight significant bits: the top half of an `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rough(pub(crate) u16);

impl Rough {
    #[inline(always)]
    fn new(number: u64) -> Self {
        // Only a number past 2^24 can round up here, and then by a part in 2^24.
        Self(((number as i64 as f32).to_bits() >> 16) as u16)
    }

    fn get(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    /// The usage at which `state` is exhausted.
    pub(super) fn full(mechanism: &Mechanism, state: &State) -> Self {
        Self::new(match (mechanism, state) {
            (Mechanism::Bucket(bucket), State::Bucket(state)) => {
                bucket.exhausted_past_for(&state.level) + 1
            }
            (Mechanism::Fixed(window), _) => window.count(),
            (Mechanism::Sliding(window), _) => window.count(),
            _ => 0,
        })
    }
}

impl Slot {
    /// Packs a state, using `spare` if it needs a box.
    pub(super) fn new(
        key: Digest,
        state: State,
        full: Rough,
        spare: Option<Box<BucketState>>,
    ) -> Self {
        let key = Packed { check: key.check, place: key.place };
        match state {
            State::Unused => Self::Held { key, held: 0 },
            State::Held(held) => Self::Held { key, held },
            State::Window(window) => Self::Window { full, key, window },
            State::Log(log) => match log.lone_entry() {
                Some((idle_at, permits)) => Self::Lone { full, key, idle_at, permits },
                None => Self::Log { full, key, idle_at: log.idle_at(), log },
            },
            State::Bucket(bucket) => {
                let Level { full_at, ticks, count } = bucket.level;
                if let (Ok(units), None, None) =
                    (u32::try_from(count.units), bucket.warmth, bucket.ledger)
                {
                    return Self::Bucket {
                        decimals: count.decimals,
                        full,
                        key,
                        full_at,
                        ticks: ticks as u32,
                        units,
                    };
                }
                let mut boxed = spare.unwrap_or_else(|| Box::new(bucket));
                *boxed = bucket;
                Self::Large { full, key, idle_at: bucket.idle_at(), bucket: boxed }
            }
        }
    }

    /// The state, and the box that held it.
    pub(super) fn unpack(self) -> (State, Option<Box<BucketState>>) {
        let state = match self {
            Self::Vacant | Self::Held { held: 0, .. } => State::Unused,
            Self::Held { held, .. } => State::Held(held),
            Self::Window { window, .. } => State::Window(window),
            Self::Log { log, .. } => State::Log(log),
            Self::Lone { idle_at, permits, .. } => State::Log(Log::from_iter([(idle_at, permits)])),
            Self::Bucket { decimals, full_at, ticks, units, .. } => {
                State::Bucket(level(full_at, ticks, units, decimals).into())
            }
            Self::Large { bucket, .. } => return (State::Bucket(*bucket), Some(bucket)),
        };
        (state, None)
    }

    #[inline(always)]
    pub(super) fn key(&self) -> Option<Digest> {
        match *self {
            Self::Vacant => None,
            Self::Bucket { key, .. }
            | Self::Window { key, .. }
            | Self::Log { key, .. }
            | Self::Lone { key, .. }
            | Self::Held { key, .. }
            | Self::Large { key, .. } => Some(Digest { place: key.place, check: key.check }),
        }
    }

    pub(super) fn full(&self) -> Rough {
        match *self {
            Self::Vacant | Self::Held { .. } => Rough::default(),
            Self::Bucket { full, .. }
            | Self::Window { full, .. }
            | Self::Log { full, .. }
            | Self::Lone { full, .. }
            | Self::Large { full, .. } => full,
        }
    }

    /// Decides without unpacking, if the state is of the usual kind and no memory changes hands.
    #[inline(always)]
    pub(super) fn decide_in_place(
        &mut self,
        mechanism: &Mechanism,
        now: Now,
        ask: Ask,
    ) -> Option<Decision> {
        match (mechanism, self) {
            (
                Mechanism::Bucket(bucket),
                Self::Bucket { decimals, full, full_at, ticks, units, .. },
            ) => {
                let mut level = level(*full_at, *ticks, *units, *decimals);
                if !bucket.is_plain(&level, ask) {
                    return None;
                }
                let decision = bucket.pour(&mut level, now.steady, ask, 0);
                (*full, *full_at, *ticks) =
                    (Rough::new(bucket.exhausted_past + 1), level.full_at, level.ticks as u32);
                Some(decision)
            }
            (Mechanism::Fixed(fixed), Self::Window { full, window, .. }) => {
                *full = Rough::new(fixed.count());
                Some(fixed.decide(window, now.calendar, ask))
            }
            (Mechanism::Sliding(sliding), Self::Lone { full, idle_at, permits, .. }) => {
                *full = Rough::new(sliding.count());
                sliding.decide_lone((idle_at, permits), now.steady, ask)
            }
            (Mechanism::Sliding(sliding), Self::Log { full, idle_at, log, .. })
                if sliding.fits(log, now.steady) =>
            {
                let decision = sliding.decide(log, now.steady, ask);
                (*full, *idle_at) = (Rough::new(sliding.count()), log.idle_at());
                Some(decision)
            }
            _ => None,
        }
    }

    /// Whether it holds a state that has been idle for `grace`.
    #[inline]
    pub(super) fn is_idle(&self, now: Now, grace: u64) -> bool {
        match *self {
            Self::Vacant => false,
            Self::Bucket { full_at, ticks, .. } => {
                full_at + u64::from(ticks > 0) + grace <= now.steady
            }
            Self::Window { window, .. } => window.ends + grace <= now.calendar,
            Self::Log { idle_at, .. }
            | Self::Lone { idle_at, .. }
            | Self::Large { idle_at, .. } => idle_at + grace <= now.steady,
            Self::Held { held, .. } => held == 0,
        }
    }

    /// The share of its limit that a busy key has used. `None` if it must not be evicted.
    pub(super) fn share_used(&self, now: Now) -> Option<f32> {
        let (used, full) = match self {
            Self::Vacant | Self::Held { .. } => return None,
            Self::Bucket { full, full_at, ticks, .. } => {
                ((full_at + u64::from(*ticks > 0)).saturating_sub(now.steady), full)
            }
            Self::Large { full, bucket, .. } => {
                (bucket.level.idle_at().saturating_sub(now.steady), full)
            }
            Self::Window { full, window, .. } => (window.used, full),
            Self::Log { full, log, .. } => (log.used(now.steady), full),
            Self::Lone { full, idle_at, permits, .. } => {
                (if *idle_at > now.steady { *permits } else { 0 }, full)
            }
        };
        Some(used as f32 / full.get()).filter(|&share| share < 1.0)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::Log { log, .. } => log.heap_bytes(),
            // Set aside, so that a table full of newcomers has room for their second entries.
            Self::Lone { .. } => Log::LEAST_BYTES,
            Self::Large { .. } => size_of::<BucketState>() + 16,
            _ => 0,
        }
    }
}

#[inline(always)]
fn level(full_at: u64, ticks: u32, units: u32, decimals: u8) -> Level {
    Level { full_at, ticks: ticks.into(), count: Count { units: units.into(), decimals } }
}

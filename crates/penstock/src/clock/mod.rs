//! The only module that reads the time.

mod manual;
mod sleep;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

pub use manual::ManualClock;
pub use sleep::Sleep;

/// The last moment a clock can show, in the year 2112. It leaves room for debts below 2^53.
const LATEST: u64 = 1 << 52;
/// How often the calendar is compared with the system's.
const SYNC_EVERY: u64 = 100_000;
/// The calendar follows a step backwards by running slow by one part in this many.
const SLEW: u64 = 32;

/// A moment, in microseconds since the Unix epoch, on both of a clock's time lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Ignores changes to the system's time. Buckets and sliding windows use it.
    pub steady: u64,
    /// Follows the system's time. Fixed windows use it.
    pub calendar: u64,
}

impl Now {
    /// The moment at which both time lines show `micros`.
    pub fn at(micros: u64) -> Self {
        Self { steady: micros, calendar: micros }
    }

    /// Moves on to `reading` unless that is in the past, as it is for a thread that stalled.
    #[inline(always)]
    pub(crate) fn advance_to(&mut self, reading: Now) -> Now {
        *self = Now {
            steady: self.steady.max(reading.steady),
            calendar: self.calendar.max(reading.calendar),
        };
        *self
    }

    /// Moves on the steady time line alone.
    #[inline(always)]
    pub(crate) fn advance_steady(&mut self, reading: u64) {
        self.steady = self.steady.max(reading);
    }

    /// Brings the calendar up to the steady time line.
    #[inline(always)]
    pub(crate) fn advance_calendar(&mut self, clock: &Clock) -> Now {
        self.calendar = self.calendar.max(clock.calendar_at(self.steady));
        *self
    }
}

/// Where a limiter gets the time: the system, or a [`ManualClock`].
#[derive(Clone, Debug)]
pub struct Clock(Arc<Source>);

#[derive(Debug)]
enum Source {
    System(System),
    Manual(ManualClock),
}

impl Clock {
    /// The processor's counter, tied to the system's calendar.
    pub fn system() -> Self {
        Self::resume(Now::default())
    }

    /// The system clock, continuing the time lines of one that last showed `stopped`.
    ///
    /// The time in between counts as passed, so that saved usage can be used as it is.
    pub fn resume(stopped: Now) -> Self {
        Self(Arc::new(Source::System(System::after(stopped))))
    }

    /// [`Self::resume`] for a clock that may be manual, and then stays as it is.
    pub fn continuing(&self, stopped: Now) -> Self {
        match &*self.0 {
            Source::System(_) => Self::resume(stopped),
            _ => self.clone(),
        }
    }

    /// Whether it belongs to a [`ManualClock`].
    pub fn is_manual(&self) -> bool {
        !matches!(*self.0, Source::System(_))
    }

    /// Reads the clock.
    #[inline(always)]
    pub fn now(&self) -> Now {
        match &*self.0 {
            Source::System(system) => {
                let steady = system.steady();
                Now { steady, calendar: system.calendar_at(steady) }
            }
            Source::Manual(manual) => manual.now(),
        }
    }

    /// Reads the steady time line alone, which is all that most decisions need.
    #[inline(always)]
    pub(crate) fn steady(&self) -> u64 {
        match &*self.0 {
            Source::System(system) => system.steady(),
            Source::Manual(manual) => manual.now().steady,
        }
    }

    /// The calendar at a reading of [`Self::steady`] that was just taken.
    #[inline(always)]
    pub(crate) fn calendar_at(&self, steady: u64) -> u64 {
        match &*self.0 {
            Source::System(system) => system.calendar_at(steady),
            Source::Manual(manual) => manual.now().calendar,
        }
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::system()
    }
}

#[derive(Debug)]
struct System {
    counter: quanta::Clock,
    first_tick: u64,
    first_steady: u64,
    /// Microseconds in a tick of the counter, times 2^64.
    tick: u64,
    // Both are caches: any value that they ever held gives a usable reading.
    calendar_lead: AtomicI64,
    synced_at: AtomicU64,
}

impl System {
    fn after(stopped: Now) -> Self {
        let counter = quanta::Clock::new();
        let tick = (u128::from(counter.delta_as_nanos(0, 1 << 48)) << 16) / 1000;
        let calendar = system_micros().max(stopped.calendar).min(LATEST);
        let first_steady =
            stopped.steady.saturating_add(calendar.saturating_sub(stopped.calendar)).min(LATEST);
        Self {
            first_tick: counter.raw(),
            counter,
            first_steady,
            tick: u64::try_from(tick).unwrap_or(u64::MAX),
            calendar_lead: AtomicI64::new(calendar as i64 - first_steady as i64),
            synced_at: AtomicU64::new(first_steady),
        }
    }

    #[inline(always)]
    fn steady(&self) -> u64 {
        let (ticks, is_early) = self.counter.raw().overflowing_sub(self.first_tick);
        // Another core's counter may lag. A branch, since a decision would wait for a clamp.
        if is_early {
            std::hint::cold_path();
            return self.first_steady;
        }
        self.first_steady + ((u128::from(ticks) * u128::from(self.tick)) >> 64) as u64
    }

    #[inline(always)]
    fn calendar_at(&self, steady: u64) -> u64 {
        if steady > self.synced_at.load(Relaxed) + SYNC_EVERY {
            self.sync();
        }
        steady.wrapping_add_signed(self.calendar_lead.load(Relaxed))
    }

    #[cold]
    fn sync(&self) {
        // Read anew, since the caller may have waited for a lock.
        let steady = self.steady();
        let elapsed = steady.saturating_sub(self.synced_at.fetch_max(steady, Relaxed));
        if elapsed > SYNC_EVERY {
            let wanted = system_micros() as i64 - steady as i64;
            self.calendar_lead
                .store(follow(self.calendar_lead.load(Relaxed), wanted, elapsed), Relaxed);
        }
    }
}

/// Follows a step forwards at once and one backwards slowly, so that no window opens twice and
/// none stays shut for the length of the step.
fn follow(lead: i64, wanted: i64, elapsed: u64) -> i64 {
    wanted.max(lead.saturating_sub_unsigned(elapsed / SLEW))
}

fn system_micros() -> u64 {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).min(LATEST)
}

/// Whole microseconds, saturating.
#[inline]
pub(crate) fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_forwards_is_followed_at_once() {
        assert_eq!(follow(0, 86_400_000_000, SYNC_EVERY), 86_400_000_000);
    }

    #[test]
    fn a_step_backwards_is_absorbed_without_turning_the_calendar_back() {
        let (step, second) = (-900_000_000, 1_000_000);
        let mut lead = 0;
        for _ in 0..900 * SLEW {
            let next = follow(lead, step, second);
            assert!(lead - next < second as i64);
            lead = next;
        }
        assert_eq!(lead, step);
    }

    #[test]
    fn a_resumed_clock_counts_the_time_away_and_never_goes_back() {
        let hour = 3_600_000_000;
        let steady =
            Clock::resume(Now { steady: 5, calendar: system_micros() - hour }).now().steady;
        assert!((hour..2 * hour).contains(&steady));

        let future = Now { steady: 5, calendar: system_micros() + hour };
        let now = Clock::resume(future).now();
        assert!(now.steady < hour && now.calendar >= future.calendar);
    }
}

//! One count for all callers.

use std::sync::Arc;

use crate::algorithm::{Ask, Effect, Now, State, decide_together};
use crate::lock::Lock;
use crate::{Clock, Decision, IntoLimits, LimitError, Limits};

/// Limits one thing, whoever asks. Clones share their usage.
///
/// ```
/// let limiter = penstock::Limiter::new(["2/s", "100/h"])?;
/// assert_eq!(limiter.check().remaining(), 1);
/// # Ok::<(), penstock::LimitError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Limiter {
    clock: Clock,
    usage: Arc<Lock<Usage>>,
}

#[derive(Debug)]
struct Usage {
    now: Now,
    limits: Limits,
    /// One for each limit.
    states: Box<[State]>,
}

impl Limiter {
    /// A limiter that nobody has used yet.
    pub fn new(limits: impl IntoLimits) -> Result<Self, LimitError> {
        Self::with_clock(limits, Clock::system())
    }

    /// A limiter that reads `clock`.
    pub fn with_clock(limits: impl IntoLimits, clock: Clock) -> Result<Self, LimitError> {
        let limits = limits.into_limits()?;
        let states = limits.iter().map(|_| State::Unused).collect();
        Ok(Self {
            clock,
            usage: Arc::new(Lock::new(Usage { now: Now::default(), limits, states })),
        })
    }

    /// Asks for one permit.
    #[inline(always)]
    pub fn check(&self) -> Decision {
        self.check_n(1)
    }

    /// Asks for `cost` permits, all or none. A cost of zero is the same as [`peek`](Self::peek).
    #[inline(always)]
    pub fn check_n(&self, cost: u64) -> Decision {
        self.decide(Ask::charge(cost))
    }

    /// Says what asking for one permit would give, and charges nothing.
    pub fn peek(&self) -> Decision {
        self.peek_n(1)
    }

    /// Says what asking for `cost` permits would give, and charges nothing.
    pub fn peek_n(&self, cost: u64) -> Decision {
        self.decide(Ask::charge(cost).with(Effect::Peek))
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.usage.lock().limits.clone()
    }

    #[inline(always)]
    fn decide(&self, ask: Ask) -> Decision {
        let reading = self.clock.now();
        let Usage { now, limits, states } = &mut *self.usage.lock();
        let now = now.advance_to(reading);
        match (&**limits, &mut **states) {
            ([limit], [state]) => limit.mechanism.decide(state, now, ask),
            (limits, states) => decide_several(limits, states, now, ask.detached()),
        }
    }
}

#[inline(never)]
fn decide_several(limits: &[crate::Limit], states: &mut [State], now: Now, ask: Ask) -> Decision {
    decide_together(limits, ask, |index, limit, ask| {
        limit.mechanism.decide(&mut states[index], now, ask)
    })
}

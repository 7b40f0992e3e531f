//! One count for all callers.

use std::fmt;
use std::sync::Arc;

use super::desk::{Desk, Usage};
use super::line::Wakers;
use super::target::Target;
use super::terms::Terms;
use crate::algorithm::{Ask, Change, Effect, Now, Receipt, State, decide_together};
use crate::lock::Lock;
use crate::table::Digest;
use crate::{Acquire, Clock, Decision, IntoLimits, Limit, LimitError, Limits, Reservation};

/// Limits one thing, whoever asks. Clones share their usage.
///
/// ```
/// let limiter = penstock::Limiter::new(["2/s", "100/h"])?;
/// assert_eq!(limiter.check().remaining(), 1);
/// # Ok::<(), penstock::LimitError>(())
/// ```
#[derive(Clone)]
pub struct Limiter {
    clock: Clock,
    inner: Arc<Lock<Inner>>,
}

struct Inner {
    terms: Terms,
    states: States,
}

#[derive(Default)]
struct States {
    now: Now,
    /// One for each limit in force, in their order, and then any of earlier limits.
    kept: Vec<Kept>,
}

struct Kept {
    identity: u32,
    state: State,
}

impl Limiter {
    /// A limiter that nobody has used yet.
    pub fn new(limits: impl IntoLimits) -> Result<Self, LimitError> {
        Self::with_clock(limits, Clock::system())
    }

    /// A limiter that reads `clock`.
    pub fn with_clock(limits: impl IntoLimits, clock: Clock) -> Result<Self, LimitError> {
        let limits = limits.into_limits()?;
        let mut states = States::default();
        states.arrange(&limits);
        Ok(Self { clock, inner: Arc::new(Lock::new(Inner { terms: Terms::new(limits), states })) })
    }

    /// Asks for one permit, and answers at once. It leaves what [waiters](Self::acquire) need.
    ///
    /// Of a concurrency limit it only asks whether a slot is free, since nothing would give the
    /// slot back. To hold one, use [`acquire`](Self::acquire).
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

    /// Waits for one permit. See [`Acquire`] for blocking and for a deadline.
    ///
    /// ```
    /// # async fn send() -> Result<(), Box<dyn std::error::Error>> {
    /// let limiter = penstock::Limiter::new("5/s")?;
    /// limiter.acquire().await?;
    /// # Ok(()) }
    /// ```
    #[inline(always)]
    pub fn acquire(&self) -> Acquire<'_> {
        self.acquire_n(1)
    }

    /// Waits for `cost` permits.
    #[inline(always)]
    pub fn acquire_n(&self, cost: u64) -> Acquire<'_> {
        Acquire::new(Target::single(self), cost)
    }

    /// Waits for `estimate` permits, to be [settled](Reservation::settle) at the true cost.
    pub fn reserve(&self, estimate: u64) -> Acquire<'_, Reservation> {
        Acquire::new(Target::single(self), estimate)
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.inner.lock().terms.limits().clone()
    }

    /// Changes the limits, also for those who are waiting.
    ///
    /// A new count or burst keeps what was used. A new period or kind of algorithm starts afresh.
    ///
    /// ```
    /// let limiter = penstock::Limiter::new("10/h")?;
    /// assert_eq!(limiter.check_n(10).remaining(), 0);
    /// limiter.set_limits("25/h")?;
    /// assert_eq!(limiter.peek().remaining(), 15);
    /// # Ok::<(), penstock::LimitError>(())
    /// ```
    pub fn set_limits(&self, limits: impl IntoLimits) -> Result<(), LimitError> {
        let limits = limits.into_limits()?;
        let (reading, mut wakers) = (self.clock.now(), Wakers::default());
        let Inner { terms, states } = &mut *self.inner.lock();
        terms.set_limits(limits, states.now.advance_to(reading), states, &mut wakers);
        states.arrange(terms.limits());
        Ok(())
    }

    /// Forgets what was used. Slots stay held until their permits are dropped.
    pub fn reset(&self) {
        self.serve(|desk| desk.reset());
    }

    /// The clock that it reads.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline(always)]
    fn decide(&self, ask: Ask) -> Decision {
        let reading = self.clock.now();
        let Inner { terms, states } = &mut *self.inner.lock();
        let now = states.now.advance_to(reading);
        match terms.plain(Digest::default()) {
            Some(limits) => decide_plain(limits, &mut states.kept, now, ask),
            None => terms.check(Digest::default(), now, states, ask.detached()).detached(),
        }
    }

    /// Decides, unless there is more to consider than the limits.
    #[inline(always)]
    pub(super) fn decide_if_plain(&self, ask: Ask) -> Option<Decision> {
        let reading = self.clock.now();
        let Inner { terms, states } = &mut *self.inner.lock();
        let now = states.now.advance_to(reading);
        Some(decide_plain(terms.plain(Digest::default())?, &mut states.kept, now, ask))
    }

    pub(super) fn serve<R>(&self, work: impl FnOnce(&mut Desk<'_>) -> R) -> R {
        let (reading, mut wakers) = (self.clock.now(), Wakers::default());
        let Inner { terms, states } = &mut *self.inner.lock();
        terms.serve(Digest::default(), states.now.advance_to(reading), states, &mut wakers, work)
    }
}

#[inline(always)]
fn decide_plain(limits: &[Limit], kept: &mut [Kept], now: Now, ask: Ask) -> Decision {
    match (limits, kept) {
        ([limit], [kept, ..]) => limit.mechanism.decide(&mut kept.state, now, ask),
        (limits, kept) => decide_several(limits, kept, now, ask.detached()).detached(),
    }
}

#[inline(never)]
fn decide_several(limits: &[Limit], kept: &mut [Kept], now: Now, ask: Ask) -> Decision {
    decide_together(limits, ask, |index, limit, ask| {
        limit.mechanism.decide(&mut kept[index].state, now, ask)
    })
}

impl States {
    /// Puts the states of `limits` first, and forgets those of earlier limits that are idle.
    fn arrange(&mut self, limits: &[Limit]) {
        self.kept.retain(|kept| !kept.state.is_idle(self.now));
        for (place, limit) in limits.iter().enumerate() {
            let index = self.index_of(limit);
            self.kept.swap(place, index);
        }
    }

    fn of(&mut self, limit: &Limit) -> &mut State {
        let index = self.index_of(limit);
        &mut self.kept[index].state
    }

    fn index_of(&mut self, limit: &Limit) -> usize {
        self.kept.iter().position(|kept| kept.identity == limit.identity).unwrap_or_else(|| {
            self.kept.push(Kept { identity: limit.identity, state: State::Unused });
            self.kept.len() - 1
        })
    }
}

impl Usage for States {
    fn decide(&mut self, _: Digest, limit: &Limit, ask: Ask) -> (Decision, Receipt) {
        let (now, state) = (self.now, self.of(limit));
        (limit.mechanism.decide(state, now, ask), state.receipt(ask.cost, now))
    }

    fn adjust(&mut self, _: Digest, limit: &Limit, change: Change) {
        let (now, state) = (self.now, self.of(limit));
        limit.mechanism.adjust(state, now, change);
    }

    fn reset(&mut self, _: Digest, limit: &Limit) {
        *self.of(limit) = State::Unused;
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("limits", &self.limits()).finish_non_exhaustive()
    }
}

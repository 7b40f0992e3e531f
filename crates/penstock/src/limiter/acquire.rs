//! The future that waits for permits.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::desk::Ending;
use super::target::Target;
use super::waiting::{Grant, LimitOnWait, Place, Step, Want};
use crate::algorithm::{Ask, Patience};
use crate::clock::micros;
use crate::{Permit, Refused, Reservation, Sleep};

/// A request for permits. Finish it with `.await`, [`blocking`](Self::blocking) or
/// [`now`](Self::now), which give a [`Permit`] or a [`Reservation`].
///
/// It works under any async runtime. Waiters are served in the order of their first poll, so keep
/// polling one or drop it. Dropped, it leaves the line and gives back what it had booked.
///
/// ```
/// use penstock::{Limiter, Refused};
/// use std::time::Duration;
///
/// let limiter = Limiter::new("1/min")?;
/// limiter.acquire().blocking()?;
/// let late = limiter.acquire().timeout(Duration::from_secs(5)).blocking(); // fails at once
/// assert!(matches!(late, Err(Refused::Limited { .. })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is acquired until `.await`, `.blocking()` or `.now()`"]
pub struct Acquire<'a, T = Permit> {
    target: Target<'a>,
    cost: u64,
    limit_on_wait: LimitOnWait,
    waiter: Option<Box<Waiter>>,
    output: PhantomData<fn() -> T>,
}

/// What an [`Acquire`] gives. No other crate can name it.
pub trait Granted {
    const RESERVES: bool;

    fn new(permit: Permit) -> Self;
}

impl Granted for Permit {
    const RESERVES: bool = false;

    #[inline(always)]
    fn new(permit: Permit) -> Self {
        permit
    }
}

impl Granted for Reservation {
    const RESERVES: bool = true;

    fn new(permit: Permit) -> Self {
        Self(permit)
    }
}

impl<'a, T: Granted> Acquire<'a, T> {
    #[inline(always)]
    pub(super) fn new(target: Target<'a>, cost: u64) -> Self {
        let limit_on_wait = LimitOnWait::Timeout(u64::MAX);
        Self { target, cost, limit_on_wait, waiter: None, output: PhantomData }
    }

    /// Waits at most this long. A wait that is known to be longer fails at once.
    #[inline(always)]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { limit_on_wait: LimitOnWait::Timeout(micros(timeout)), ..self }
    }

    /// Waits only as a bucket's own [`queue`](crate::LimitBuilder::queue) allows, so that it is
    /// refused exactly when a check would be. It takes the place of a [`timeout`](Self::timeout).
    #[inline(always)]
    pub fn within_queue(self) -> Self {
        Self { limit_on_wait: LimitOnWait::Queue, ..self }
    }

    /// Waits by blocking this thread. In async code, use `.await`.
    #[inline(always)]
    pub fn blocking(mut self) -> Result<T, Refused> {
        match self.at_hand() {
            Some(permit) => Ok(T::new(permit)),
            None => self.block().map(T::new),
        }
    }

    /// Does not wait: it is granted at once or refused.
    #[doc(alias = "try_acquire")]
    #[inline(always)]
    pub fn now(self) -> Result<T, Refused> {
        self.timeout(Duration::ZERO).blocking()
    }

    /// The same request with its own handle on the limiter, to store or to spawn.
    pub fn into_owned(self) -> Acquire<'static, T> {
        let Self { target, cost, limit_on_wait, waiter, output } = self;
        Acquire { target: target.into_owned(), cost, limit_on_wait, waiter, output }
    }

    /// The usual case, at the price of a check: nobody waits, and there is room.
    #[inline(always)]
    fn at_hand(&self) -> Option<Permit> {
        if T::RESERVES || self.waiter.is_some() {
            return None;
        }
        let ask = Ask { patience: Patience::Exactly(0), ..Ask::charge(self.cost) };
        let decision = self.target.decide_if_plain(ask)?;
        decision.is_allowed().then(|| Permit::plain(decision.is_degraded()))
    }

    #[cold]
    fn block(&mut self) -> Result<Permit, Refused> {
        pollster::block_on(std::future::poll_fn(|context| self.poll_waiter(context)))
    }

    #[cold]
    fn poll_waiter(&mut self, context: &mut Context<'_>) -> Poll<Result<Permit, Refused>> {
        let want =
            Want { cost: self.cost, limit_on_wait: self.limit_on_wait, reserve: T::RESERVES };
        let waiter = self.waiter.get_or_insert_with(|| Waiter::new(self.target.clone()));
        let result = ready!(waiter.poll(want, context));
        self.waiter = None;
        Poll::Ready(result)
    }
}

impl<T: Granted> Future for Acquire<'_, T> {
    type Output = Result<T, Refused>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.at_hand() {
            Some(permit) => Poll::Ready(Ok(T::new(permit))),
            None => self.poll_waiter(context).map_ok(T::new),
        }
    }
}

impl<T> fmt::Debug for Acquire<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").field("cost", &self.cost).finish_non_exhaustive()
    }
}

/// A request that was not granted out of hand.
struct Waiter {
    target: Target<'static>,
    place: Place,
    sleep: Option<Sleep>,
    /// Granted by a bucket's queue, for the end of `sleep`.
    queued: Option<Permit>,
}

impl Waiter {
    fn new(target: Target<'_>) -> Box<Self> {
        let target = target.into_owned();
        Box::new(Self { target, place: Place::default(), sleep: None, queued: None })
    }

    fn poll(&mut self, want: Want, context: &mut Context<'_>) -> Poll<Result<Permit, Refused>> {
        loop {
            if self.queued.is_none() {
                match self.target.serve(|desk| desk.visit(want, &mut self.place, context.waker())) {
                    Step::Stop(refused) => return Poll::Ready(Err(refused)),
                    Step::Wait(until) => self.sleep_until(until),
                    Step::Go(grant) if !grant.delayed => {
                        return Poll::Ready(Ok(self.permit(grant)));
                    }
                    Step::Go(grant) => {
                        self.sleep_until(grant.at);
                        let permit = self.permit(grant);
                        self.queued.insert(permit).end_with(Ending::Withdraw);
                    }
                }
            }
            let Some(sleep) = &mut self.sleep else { return Poll::Pending };
            ready!(Pin::new(sleep).poll(context));
            if let Some(mut permit) = self.queued.take() {
                permit.end_with(Ending::Keep);
                return Poll::Ready(Ok(permit));
            }
        }
    }

    fn sleep_until(&mut self, until: u64) {
        if self.sleep.as_ref().is_none_or(|sleep| sleep.until != until) {
            self.sleep = (until < u64::MAX).then(|| self.target.clock().sleep_until(until));
        }
    }

    fn permit(&self, grant: Grant) -> Permit {
        let holding = |charge| Permit::holding(self.target.clone(), charge);
        let mut permit = grant.charge.map_or(Permit::plain(false), holding);
        permit.waited = grant.at - self.place.since.unwrap_or(grant.at);
        permit.degraded = grant.degraded;
        permit
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(ticket) = self.place.ticket {
            self.target.serve(|desk| desk.abandon(ticket));
        }
    }
}

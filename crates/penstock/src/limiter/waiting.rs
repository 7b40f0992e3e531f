//! Serving a waiter.
//!
//! A bucket that is the only limit books a turn, which makes the wait exact however late the waiter
//! wakes. Any other limits cannot promise a time, so the first in line asks again when they say, or
//! when something is given back, and wakes the next as it leaves.

use std::task::Waker;

use super::desk::{Charge, Desk, Judged};
use super::line::{Ticket, Turn};
use crate::algorithm::{Ask, Change, Effect, Mechanism, Patience};
use crate::clock::micros;
use crate::{Decision, Limit, Outcome, Refused};

/// What a waiter wants.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub(super) cost: u64,
    pub(super) limit_on_wait: LimitOnWait,
    pub(super) reserve: bool,
}

#[derive(Clone, Copy)]
pub(super) enum LimitOnWait {
    /// This many microseconds.
    Timeout(u64),
    /// Only as long as a bucket's own queue.
    Queue,
}

/// What the desk knows of a waiter from one visit to the next.
#[derive(Default)]
pub(super) struct Place {
    pub(super) since: Option<u64>,
    pub(super) ticket: Option<Ticket>,
}

pub(super) enum Step {
    /// Charged and out of the line.
    Go(Grant),
    /// Come back when woken, or at this time. `u64::MAX` is never.
    Wait(u64),
    Stop(Refused),
}

pub(super) struct Grant {
    /// When it may go. Only a bucket's queue makes that later than now.
    pub(super) at: u64,
    pub(super) delayed: bool,
    pub(super) degraded: bool,
    pub(super) charge: Option<Charge>,
}

impl Desk<'_> {
    /// Takes a waiter as far as it can get now.
    pub(super) fn visit(&mut self, want: Want, place: &mut Place, waker: &Waker) -> Step {
        let since = *place.since.get_or_insert(self.now.steady);
        let step = match want.limit_on_wait {
            LimitOnWait::Queue => self.enter_queue(want),
            LimitOnWait::Timeout(timeout) => {
                match place.ticket.and_then(|it| self.await_turn(it)) {
                    Some(step) => step,
                    None if self.limits.iter().any(|it| is_too_large(it, want.cost, timeout)) => {
                        Step::Stop(Refused::TooLarge)
                    }
                    None => self.ask(want, since.saturating_add(timeout), &mut place.ticket),
                }
            }
        };
        if let Step::Wait(_) = step {
            let ticket = *place.ticket.get_or_insert_with(|| self.line.join(want.cost.max(1)));
            self.line.set_waker(ticket, waker, self.wakers);
        } else if let Some(ticket) = place.ticket.take() {
            self.line.leave(ticket, self.now.steady, self.wakers);
        }
        step
    }

    /// Takes a waiter that gave up out of the line, and gives back a turn.
    pub(super) fn abandon(&mut self, ticket: Ticket) {
        if let Some(turn) = self.line.leave(ticket, self.now.steady, self.wakers) {
            self.withdraw([turn]);
        }
    }

    /// Gives back all turns before the limits change. The waiters keep their order and ask again.
    pub(super) fn recall_turns(&mut self) {
        let turns = self.line.unbook();
        self.withdraw(turns.into_iter().rev());
    }

    fn withdraw(&mut self, turns: impl IntoIterator<Item = Turn>) {
        for turn in turns {
            self.usage.adjust(self.key, &self.limits[0], Change::Withdraw(turn.receipt));
        }
        self.line.wake_first_unbooked(self.wakers);
    }

    fn await_turn(&mut self, ticket: Ticket) -> Option<Step> {
        let (due, now) = (self.line.due(ticket)?, self.now.steady);
        if due > now {
            return Some(Step::Wait(due));
        }
        let degraded = self.line.is_degraded();
        Some(Step::Go(Grant { at: now, delayed: false, degraded, charge: None }))
    }

    fn enter_queue(&mut self, want: Want) -> Step {
        let judged = self.admit(Ask { reserve: true, ..Ask::charge(want.cost) });
        match Refused::of(judged.decision) {
            Some(refused) => Step::Stop(refused),
            None => self.grant(want, judged),
        }
    }

    /// Asks the limits for a newcomer or for someone unbooked.
    fn ask(&mut self, want: Want, deadline: u64, ticket: &mut Option<Ticket>) -> Step {
        let now = self.now.steady;
        let (left, ahead) = (deadline.saturating_sub(now), self.line.ahead_of(*ticket));
        let is_first = ahead.requests == 0;
        if !is_first && ticket.is_some() && left > 0 {
            return Step::Wait(deadline);
        }
        let demand = ahead.with(want.cost);
        let mut refusal = None;
        // Whoever is out of time may pass the others if there is room for them all.
        if is_first || left == 0 && self.forecast(demand).retry_after() == 0 {
            match self.charge(want, left, ticket) {
                Ok(step) => return step,
                Err(decision) => refusal = Some(decision),
            }
        }
        let forecast = self.forecast(demand);
        if left == 0 || forecast.wait > left {
            return Step::Stop(Refused::after(forecast.retry_after().max(1)));
        }
        // A freed slot wakes the first in line, unless it is a shared one that another key held.
        let refusal = refusal.filter(|refusal| !forecast.lacks_slots || refusal.is_degraded());
        let retry = refusal.and_then(|refusal| refusal.retry_after()).map_or(left, micros);
        Step::Wait(now + retry.min(left))
    }

    /// Takes the permits or books a turn within `left`, or else returns the refusal.
    fn charge(
        &mut self,
        want: Want,
        left: u64,
        ticket: &mut Option<Ticket>,
    ) -> Result<Step, Decision> {
        let books = left > 0 && self.may_book(want);
        let needs_queue = |limit: &Limit| !limit.is_concurrency() && want.cost > limit.capacity();
        let patience = if books {
            Patience::Exactly(left)
        } else if self.limits.iter().any(needs_queue) {
            Patience::QueueUpTo(left)
        } else {
            Patience::Exactly(0)
        };
        let reserve = want.reserve || patience != Patience::Exactly(0);
        let judged =
            self.judge(Ask { patience, reserve, ..Ask::charge(want.cost) }, Effect::Charge);
        match (judged.decision.outcome(), &judged.charge) {
            (Outcome::Delayed, Some(charge)) if books => {
                let at = self.now.steady + micros(judged.decision.wait());
                let ticket = *ticket.get_or_insert_with(|| self.line.join(want.cost));
                self.line.book(ticket, Turn { at, receipt: charge.receipts[0] }, self.wakers);
                Ok(Step::Wait(at))
            }
            (Outcome::Allowed | Outcome::Delayed, _) => Ok(self.grant(want, judged)),
            (Outcome::Refused | Outcome::TooLarge, _) => Err(judged.decision),
        }
    }

    fn may_book(&self, want: Want) -> bool {
        matches!(&**self.limits, [only] if matches!(only.mechanism, Mechanism::Bucket(_)))
            && !want.reserve
            && want.cost > 0
            && self.line.may_book(want.cost)
    }

    fn grant(&mut self, want: Want, Judged { decision, mut charge, .. }: Judged) -> Step {
        if let Some(charge) = charge.as_mut().filter(|_| want.reserve) {
            self.open_reservation(charge);
        }
        Step::Go(Grant {
            at: self.now.steady + micros(decision.wait()),
            delayed: decision.outcome() == Outcome::Delayed,
            degraded: decision.is_degraded(),
            charge,
        })
    }
}

/// Whether `limit` would not grant `cost` within `timeout` even if nobody had used it.
fn is_too_large(limit: &Limit, cost: u64, timeout: u64) -> bool {
    match &limit.mechanism {
        Mechanism::Bucket(bucket) => {
            let ask = Ask { patience: Patience::Exactly(timeout), ..Ask::charge(cost) };
            bucket.most_debt(ask).is_none()
        }
        Mechanism::Concurrency(concurrency) => concurrency.slots == 0,
        Mechanism::Fixed(_) | Mechanism::Sliding(_) => cost.max(1) > limit.capacity(),
    }
}

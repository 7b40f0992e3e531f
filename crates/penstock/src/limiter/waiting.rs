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
use crate::{Decision, Outcome, Refused};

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
        let books = is_first && self.may_book(want);
        let ask = Ask { patience: self.patience(want, books), ..Ask::charge(want.cost) };
        let mut decision = self.judge(ask.with(Effect::Peek), Effect::Peek).decision;
        if decision.outcome() == Outcome::TooLarge {
            return Step::Stop(Refused::TooLarge);
        }
        let mut forecast = self.forecast(ahead.with(want.cost));
        forecast.wait = forecast.wait.max(micros(decision.wait()));
        if forecast.wait > left || left == 0 && forecast.lacks_slots {
            return Step::Stop(Refused::after(forecast.retry_after()));
        }
        // Whoever is out of time here passes the others only because there is room for them all.
        if decision.is_allowed() && (is_first || left == 0) {
            let reserve = want.reserve || decision.outcome() == Outcome::Delayed;
            let judged = self.judge(Ask { reserve, ..ask }, Effect::Charge);
            decision = judged.decision;
            match (decision.outcome(), &judged.charge) {
                (Outcome::Delayed, Some(charge)) if books => {
                    let turn =
                        Turn { at: now + micros(decision.wait()), receipt: charge.receipts[0] };
                    let ticket = *ticket.get_or_insert_with(|| self.line.join(want.cost));
                    self.line.book(ticket, turn, self.wakers);
                    return Step::Wait(turn.at);
                }
                (Outcome::Allowed | Outcome::Delayed, _) => return self.grant(want, judged),
                _ => {}
            }
        }
        let retry = retry_time(decision);
        if left == 0 {
            return Step::Stop(Refused::after(retry));
        }
        // A freed slot wakes the first in line, unless it is a shared one that another key held.
        let is_woken = !is_first || forecast.lacks_slots && !decision.is_degraded();
        Step::Wait(if is_woken { deadline } else { deadline.min(now.saturating_add(retry)) })
    }

    fn may_book(&self, want: Want) -> bool {
        matches!(&**self.limits, [only] if matches!(only.mechanism, Mechanism::Bucket(_)))
            && !want.reserve
            && want.cost > 0
            && self.line.may_book(want.cost)
    }

    fn patience(&self, want: Want, books: bool) -> Patience {
        let needs_queue = |limit: &crate::Limit| limit.queue() > 0 && want.cost > limit.capacity();
        if books {
            Patience::Exactly(u64::MAX)
        } else if self.limits.iter().any(needs_queue) {
            Patience::Queue
        } else {
            Patience::Exactly(0)
        }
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

fn retry_time(decision: Decision) -> u64 {
    decision.retry_after().map_or(0, micros).max(1)
}

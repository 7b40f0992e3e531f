//! Charging one key's limits, and correcting the charge afterwards.

use smallvec::{SmallVec, smallvec};

use super::line::{Line, Wakers};
use crate::algorithm::{Ask, Change, Effect, Now, Receipt, all_or_nothing};
use crate::clock::micros;
use crate::table::Digest;
use crate::{Decision, Limit, Limits, Outcome};

/// Where a limiter keeps what was used.
pub(super) trait Usage {
    /// The receipt is good only if `ask` reserves.
    fn decide(&mut self, key: Digest, limit: &Limit, ask: Ask) -> (Decision, Receipt);
    fn adjust(&mut self, key: Digest, limit: &Limit, change: Change);
    fn reset(&mut self, key: Digest, limit: &Limit);
}

/// All that concerns one key, while its lock is held.
pub(super) struct Desk<'a> {
    pub(super) key: Digest,
    pub(super) now: Now,
    pub(super) limits: &'a Limits,
    pub(super) line: &'a mut Line,
    pub(super) usage: &'a mut dyn Usage,
    pub(super) wakers: &'a mut Wakers,
}

/// The answer of all the limits together.
pub(super) struct Judged {
    pub(super) decision: Decision,
    /// The index of the limit that speaks for them.
    pub(super) governing: usize,
    /// Kept if something was charged that can be given back.
    pub(super) charge: Option<Charge>,
}

/// What a request took.
pub(super) struct Charge {
    cost: u64,
    /// As they were then.
    limits: Limits,
    pub(super) receipts: SmallVec<[Receipt; 2]>,
    /// For a reservation, [`Line::resets`] as it was then.
    reserved_at: Option<u64>,
}

impl Charge {
    pub(super) fn holds_slot(&self) -> bool {
        self.limits.iter().any(Limit::is_concurrency)
    }
}

/// What becomes of the permits of a [`Charge`]. Its slot is freed in any case.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Keep,
    Settle(u64),
    /// Its turn never came.
    Withdraw,
}

impl Desk<'_> {
    /// Answers at once, and holds no slot.
    pub(super) fn check(&mut self, ask: Ask) -> Decision {
        self.yield_to_line(ask).unwrap_or_else(|| self.judge(ask, Effect::Peek)).decision
    }

    /// Answers at once, and holds a slot.
    pub(super) fn admit(&mut self, ask: Ask) -> Judged {
        self.yield_to_line(ask).unwrap_or_else(|| self.judge(ask, Effect::Charge))
    }

    /// The refusal for a newcomer who would take what those in line need.
    fn yield_to_line(&mut self, ask: Ask) -> Option<Judged> {
        let ahead = Some(self.line.ahead_of(None)).filter(|ahead| ahead.requests > 0)?;
        let retry = Some(self.forecast(ahead.with(ask.cost)).retry_after()).filter(|&it| it > 0)?;
        let mut judged = self.judge(ask.with(Effect::Peek), Effect::Peek);
        if judged.decision.outcome() != Outcome::TooLarge {
            let reset = micros(judged.decision.reset());
            let refusal = Decision::new(Outcome::Refused, retry, 0, reset);
            judged.decision =
                if judged.decision.is_degraded() { refusal.degraded() } else { refusal };
        }
        Some(judged)
    }

    /// Asks all the limits, whoever waits. A request needs one slot whatever its cost, and holds it
    /// if `on_slots` charges.
    pub(super) fn judge(&mut self, ask: Ask, on_slots: Effect) -> Judged {
        let limits = self.limits;
        let mut answers: SmallVec<[(Decision, Receipt); 2]> =
            smallvec![Default::default(); limits.len()];
        all_or_nothing(limits.len(), ask.effect, |index, effect| {
            let limit = &limits[index];
            let ask = match (limit.is_concurrency(), on_slots) {
                (false, _) => ask.with(effect),
                (true, Effect::Peek) => Ask::charge(1).with(Effect::Peek),
                (true, _) => Ask { reserve: true, ..Ask::charge(1).with(effect) },
            };
            answers[index] = self.usage.decide(self.key, limit, ask);
            answers[index].0
        });
        let (governing, decision) =
            Decision::governing(answers.iter().map(|answer| answer.0)).unwrap_or_default();
        let holds_slot = on_slots != Effect::Peek && limits.iter().any(Limit::is_concurrency);
        let charged = decision.is_allowed() && ask.effect != Effect::Peek;
        let charge = (charged && (ask.reserve || holds_slot)).then(|| Charge {
            cost: ask.cost,
            limits: limits.clone(),
            receipts: answers.iter().map(|answer| answer.1).collect(),
            reserved_at: None,
        });
        Judged { decision, governing, charge }
    }

    /// Counts `charge` as an open reservation until it [ends](Self::end).
    pub(super) fn open_reservation(&mut self, charge: &mut Charge) {
        self.line.reservations += 1;
        charge.reserved_at = Some(self.line.resets);
    }

    pub(super) fn end(&mut self, charge: &Charge, ending: Ending) {
        self.line.reservations -= usize::from(charge.reserved_at.is_some());
        let refundable = charge.reserved_at.is_none_or(|resets| resets == self.line.resets);
        for (limit, &receipt) in charge.limits.iter().zip(&charge.receipts) {
            let change = match ending {
                _ if limit.is_concurrency() => Change::Refund(1, receipt),
                Ending::Withdraw if refundable => Change::Withdraw(receipt),
                Ending::Settle(cost) if refundable && cost < charge.cost => {
                    Change::Refund(charge.cost - cost, receipt)
                }
                _ => continue,
            };
            self.usage.adjust(self.key, limit, change);
        }
        if let Ending::Settle(cost) = ending
            && cost > charge.cost
        {
            for limit in self.limits.iter().filter(|limit| !limit.is_concurrency()) {
                self.usage.adjust(self.key, limit, Change::Overspend(cost - charge.cost));
            }
        }
        self.line.wake_first_unbooked(self.wakers);
    }

    /// Forgets what was used, but for slots, which their holders will free.
    pub(super) fn reset(&mut self) {
        self.recall_turns();
        self.line.resets += 1;
        for limit in self.limits.iter().filter(|limit| !limit.is_concurrency()) {
            self.usage.reset(self.key, limit);
        }
    }
}

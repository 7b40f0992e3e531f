//! One request's trip to the store and back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use penstock::store::{Change, Claim, Key, Mode, Request, Store};
use smallvec::SmallVec;

use super::Gate;
use super::hold::{Held, Hold};
use super::verdict::Findings;
use crate::policy::{Charge, Plan};
use crate::{Ask, Policy, Rule};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Check,
    Peek,
    Admit,
    Reserve,
}

pub(super) struct Round {
    pub(super) ask: Ask,
    pub(super) purpose: Purpose,
    pub(super) plan: Plan,
}

impl Round {
    #[inline]
    pub(super) fn new(ask: Ask, purpose: Purpose) -> Self {
        Self { ask, purpose, plan: Plan::default() }
    }

    /// Makes the whole trip, unless the store would have to be waited for.
    #[inline]
    pub(super) fn decide_now(&self, policy: &Policy, gate: &Gate, findings: &mut Findings) -> bool {
        let count = self.request_count();
        let (mut few, mut many) = ([Request::default(), Request::default()], Vec::new());
        let requests = few.get_mut(..count).unwrap_or_else(|| {
            many = blank_requests(count);
            &mut many
        });
        self.fill(policy, &mut *requests);
        let is_decided = requests.is_empty() || gate.store().decide_now(requests);
        if is_decided {
            self.finish(policy, gate, requests, findings);
        }
        is_decided
    }

    pub(super) async fn decide(&self, policy: &Policy, gate: &Gate, findings: &mut Findings) {
        let mut requests = blank_requests(self.request_count());
        self.fill(policy, &mut requests);
        gate.store().decide(&mut requests).await;
        self.finish(policy, gate, &requests, findings);
    }

    /// How many requests it makes of the store: one for each of the plan's groups.
    #[inline]
    pub(super) fn request_count(&self) -> usize {
        self.plan.groups().count()
    }

    /// Fills in the next of the `blank` requests. They are large, so they are never moved.
    #[inline]
    pub(super) fn fill<'r, 'p: 'r>(
        &self,
        policy: &'p Policy,
        blank: impl IntoIterator<Item = &'r mut Request<'p>>,
    ) {
        for (group, request) in self.plan.groups().zip(blank) {
            request.max_wait = self.ask.max_wait;
            for &Charge { place, client, mut cost, .. } in group {
                let (rule, _, limit) = policy.at(place);
                let needs_response = limit.is_concurrency() || rule.count_status.is_some();
                if needs_response && self.purpose == Purpose::Check {
                    self.report_unhonoured(rule);
                    if limit.is_concurrency() {
                        cost = 0;
                    }
                }
                request.mode = match self.purpose {
                    Purpose::Peek => Mode::Peek,
                    Purpose::Reserve => Mode::Reserve,
                    Purpose::Admit if rule.count_status.is_some() => Mode::Reserve,
                    // Its charge is taken back if an enforced rule refuses.
                    _ if rule.shadow && self.plan.enforced > 0 => Mode::Reserve,
                    _ => request.mode,
                };
                let claim = Claim::new(Key { client, scope: rule.scope }, limit, cost);
                request.claims.push(Claim { sharing: rule.sharing, ..claim });
            }
        }
    }

    #[cold]
    fn report_unhonoured(&self, rule: &Rule) {
        if !rule.tally.reported.load(Relaxed) && !rule.tally.reported.swap(true, Relaxed) {
            let (rule, via) = (rule.name(), self.ask.via.as_str());
            tracing::warn!(
                rule,
                via,
                "this front end does not see responses, so `concurrency` holds no slot and \
                 `count_status` counts every request; use the gateway, the layer or /v1/reserve"
            );
        }
    }

    /// Reads and counts the store's answers from the start of `decided`, and returns the rest.
    #[inline]
    pub(super) fn finish<'d, 'p>(
        &self,
        policy: &Policy,
        gate: &Gate,
        decided: &'d [Request<'p>],
        findings: &mut Findings,
    ) -> &'d [Request<'p>] {
        let rest = self.conclude(policy, gate.store(), decided, findings);
        if self.plan.is_observed {
            gate.count_round(policy, self, decided, findings.decision());
        }
        rest
    }

    /// [`Self::finish`] without the counting.
    #[inline]
    pub(super) fn conclude<'d, 'p>(
        &self,
        policy: &Policy,
        store: &Arc<dyn Store>,
        mut decided: &'d [Request<'p>],
        findings: &mut Findings,
    ) -> &'d [Request<'p>] {
        findings.begin(&self.plan);
        let mut held = Vec::new();
        for group in self.plan.groups() {
            let Some(request) = decided.split_off_first() else { break };
            let answers = || group.iter().zip(&request.claims);
            for (charge, claim) in answers() {
                findings.limits.push((charge.place, claim.decision));
            }
            let overall = request.decision();
            let granted = !request.unavailable && overall.is_some_and(|(_, d)| d.is_allowed());
            let (rule, ..) = policy.at(group[0].place);
            if !rule.shadow {
                (findings.governing, findings.unavailable) = (overall, request.unavailable);
            } else if self.purpose != Purpose::Peek && !request.unavailable {
                overall.inspect(|(_, decision)| rule.tally.in_shadow.record(decision));
            }
            if !granted || self.purpose == Purpose::Peek {
                continue;
            }
            if rule.shadow && !findings.is_allowed() {
                take_back(request, store);
            } else if self.purpose != Purpose::Check {
                let is_open = |rule: &Rule, claim: &Claim| {
                    self.purpose == Purpose::Reserve
                        || rule.count_status.is_some()
                        || claim.limit.is_concurrency()
                };
                for (charge, claim) in answers() {
                    let (rule, ..) = policy.at(charge.place);
                    held.extend(is_open(rule, claim).then(|| Held::new(rule, claim)));
                }
            }
        }
        if !held.is_empty() {
            findings.hold = Some(Hold::new(store.clone(), held));
        }
        decided
    }
}

pub(super) fn blank_requests<'p>(count: usize) -> Vec<Request<'p>> {
    std::iter::repeat_with(Request::default).take(count).collect()
}

/// A refusal is free under a shadow rule too, or it would not foretell what enforcing it does.
pub(super) fn take_back(request: &Request<'_>, store: &Arc<dyn Store>) {
    let charged = request.claims.iter().filter(|claim| claim.cost > 0);
    let refunds: SmallVec<[_; 3]> =
        charged.map(|claim| claim.adjustment(Change::Refund(claim.cost, claim.receipt))).collect();
    drop(store.adjust(&refunds));
}

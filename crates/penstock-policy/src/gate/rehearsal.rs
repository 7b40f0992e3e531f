//! Deciding a request that has already ended, and saying what each rule made of it.

use arc_swap::Guard;
use penstock::Decision;
use penstock::store::{Client, Digester};

use super::round::{Purpose, Round};
use super::{Gate, Verdict};
use crate::policy::Charge;
use crate::request::{Facts, Route};
use crate::{Ask, Attributes, Name, Via};

/// One rule's own answer for one key, whatever the other rules said.
#[derive(Clone, Copy, Debug)]
pub struct Ruling {
    /// The rule's place in [`Policy::rules`](crate::Policy::rules).
    pub rule: usize,
    /// The key's digest. `None` if the request was refused for a [reason](Verdict::reason).
    pub key: Option<Client>,
    /// The permits that the request asks for good: none if `count_status` gives them back.
    pub cost: u64,
    /// What the rule's limits say together.
    pub decision: Decision,
}

/// Puts recorded requests to the policy that a gate had when the rehearsal began.
#[derive(Debug)]
pub struct Rehearsal {
    gate: Gate,
    verdict: Verdict,
    rulings: Vec<Ruling>,
}

impl Rehearsal {
    /// Begins a rehearsal.
    pub fn new(gate: Gate) -> Self {
        let verdict = Verdict::new(Guard::from_inner(gate.policy()));
        Self { gate, verdict, rulings: Vec::new() }
    }

    /// Admits a request and ends it at once, with its `status` if that is known.
    ///
    /// `None` if the store would have to be waited for.
    pub fn play(&mut self, request: &dyn Attributes, ask: Ask, status: Option<u16>) -> Option<()> {
        let Self { gate, verdict: Verdict { policy, findings }, rulings } = self;
        let mut round = Round::new(ask, Purpose::Admit);
        gate.plan(policy, gate.store().secret(), request, &mut round);
        round.decide_now(policy, gate, findings).then_some(())?;
        if let Some((mut hold, status)) = findings.hold.take().zip(status) {
            hold.status(status);
        }

        rulings.clear();
        if let Some(denial) = round.plan.denial {
            let rule = denial.rule as usize;
            rulings.push(Ruling { rule, key: None, cost: 0, decision: Decision::default() });
        }
        for (&Charge { place, client, cost, .. }, &(_, decision)) in
            round.plan.charges.iter().zip(&findings.limits)
        {
            let (rule, key) = (place.rule as usize, Some(client));
            if let Some(last) =
                rulings.last_mut().filter(|last| (last.rule, last.key) == (rule, key))
            {
                (_, last.decision) = Decision::governing([last.decision, decision])?;
                continue;
            }
            let counted = policy.rules[rule].count_status.as_ref().zip(status);
            let stays = counted.is_none_or(|(counted, status)| counted.contains(status));
            rulings.push(Ruling { rule, key, cost: if stays { cost } else { 0 }, decision });
        }
        Some(())
    }

    /// The answer to the latest request.
    #[inline]
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// What each rule made of the latest request. Those of one rule are side by side.
    #[inline]
    pub fn rulings(&self) -> &[Ruling] {
        &self.rulings
    }

    /// The parts of the `key` that a request has under the rule at place `rule`, secrets masked.
    pub fn show_key(
        &self,
        request: &dyn Attributes,
        via: Via,
        rule: usize,
        key: Client,
    ) -> Option<Vec<String>> {
        let (policy, secret) = (&self.verdict.policy, self.gate.store().secret());
        let facts = Facts::new(request, via, self.gate.tier_finder(policy, secret));
        let rule = policy.rules.get(rule)?;
        let search = KeySearch { facts: &facts, route: rule.selector.matches(&facts)?, key };
        search.parts(&rule.key, secret.digest())
    }
}

/// Finds which of a request's values make a digest, since an attribute may have several.
struct KeySearch<'a, 'f> {
    facts: &'a Facts<'f>,
    route: Option<Route<'a>>,
    key: Client,
}

impl KeySearch<'_, '_> {
    fn parts(&self, names: &[Name], mut digest: Digester) -> Option<Vec<String>> {
        let Some((mut name, rest)) = names.split_first() else {
            return (digest.finish() == self.key).then(Vec::new);
        };
        let mut values = self.facts.values(name, self.route);
        values.keep_distinct();
        if values.is_empty() {
            digest.part(b"");
            name = Name::ip();
            values = self.facts.values(name, None);
        }
        values.iter().find_map(|value| {
            let mut parts = self.parts(rest, *{ digest }.part(value))?;
            parts.insert(0, name.show_key_form(value));
            Some(parts)
        })
    }
}

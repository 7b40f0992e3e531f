//! Deciding a request that has already ended, and saying what each rule made of it.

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

impl Gate {
    /// Admits a recorded request and ends it at once, with its `status` if that is known.
    ///
    /// `rulings` is filled with each rule's answers, side by side. `None` if the store would have
    /// to be waited for.
    #[inline]
    pub fn rehearse(
        &self,
        request: &dyn Attributes,
        ask: Ask,
        status: Option<u16>,
        rulings: &mut Vec<Ruling>,
    ) -> Option<Verdict> {
        let mut verdict = Verdict::new(self.0.policy.load());
        let mut round = Round::new(ask, Purpose::Admit);
        self.plan(&verdict.policy, self.store().secret(), request, &mut round);
        if !round.decide_now(&verdict.policy, self, &mut verdict.findings) {
            return None;
        }
        if let Some((mut hold, status)) = verdict.take_hold().zip(status) {
            hold.status(status);
        }

        rulings.clear();
        if let Some(denial) = round.plan.denial {
            let rule = denial.rule as usize;
            rulings.push(Ruling { rule, key: None, cost: 0, decision: Decision::default() });
        }
        let mut answers = verdict.findings.limits.iter().map(|&(_, decision)| decision);
        let is_same = |a: &Charge, b: &Charge| (a.place.rule, a.client) == (b.place.rule, b.client);
        for charges in round.plan.charges.chunk_by(is_same) {
            let Charge { place, client, cost, .. } = charges[0];
            let (_, decision) = Decision::governing(answers.by_ref().take(charges.len()))?;
            let rule = place.rule as usize;
            let counted = verdict.policy.rules[rule].count_status.as_ref().zip(status);
            let stays = counted.is_none_or(|(counted, status)| counted.contains(status));
            let cost = if stays { cost } else { 0 };
            rulings.push(Ruling { rule, key: Some(client), cost, decision });
        }
        Some(verdict)
    }

    /// The parts of the `key` that a request has under the rule at place `rule`, secrets masked.
    pub fn show_key(
        &self,
        request: &dyn Attributes,
        via: Via,
        rule: usize,
        key: Client,
    ) -> Option<Vec<String>> {
        let (policy, secret) = (self.policy(), self.store().secret());
        let facts = Facts::new(request, via, self.tier_finder(&policy, secret));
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

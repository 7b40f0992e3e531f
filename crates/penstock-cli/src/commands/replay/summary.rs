//! What the rules made of the whole recording.

use std::collections::BTreeMap;
use std::fmt;

use penstock::Outcome;
use penstock_policy::Verdict;

#[derive(Default)]
pub(super) struct Summary {
    allowed: u64,
    delayed: u64,
    refused_by: BTreeMap<String, u64>,
}

impl Summary {
    pub(super) fn add(&mut self, verdict: &Verdict) {
        match verdict.outcome() {
            Outcome::Allowed => self.allowed += 1,
            Outcome::Delayed => self.delayed += 1,
            Outcome::Refused | Outcome::TooLarge => {
                let rule = verdict.rule().unwrap_or_default();
                *self.refused_by.entry(rule.to_owned()).or_default() += 1;
            }
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { allowed, delayed, refused_by } = self;
        let refused: u64 = refused_by.values().sum();
        let all = allowed + delayed + refused;
        writeln!(f, "{all} requests: {allowed} allowed, {delayed} delayed, {refused} refused")?;
        refused_by.iter().try_for_each(|(rule, count)| writeln!(f, "  {rule} refused {count}"))
    }
}

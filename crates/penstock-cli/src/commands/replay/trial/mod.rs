//! Puts recorded requests to one set of rules, and keeps the score in bounded memory.

mod peaks;
mod refusals;
mod rule;
mod timeline;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use hashbrown::HashMap;
pub(super) use peaks::Peaks;
use penstock::store::{Client, MemoryStore};
use penstock::{Algorithm, ManualClock};
use penstock_policy::{Config, Gate, Policy, Rehearsal, Verdict};
pub(super) use rule::RuleResult;
use rule::{Measure, RuleScore, Sighting};
pub(super) use timeline::{Outcomes, Timeline};

use super::excerpt;
use super::input::{Record, Wanted};
use super::moment::Moment;

/// How many keys a rule's lists name.
const LISTED: usize = 10;

/// It keeps usage in a memory of its own, whatever store the file names.
pub(super) struct Trial {
    algorithm: Option<Algorithm>,
    policy: Arc<Policy>,
    rehearsal: Rehearsal,
    store: Arc<MemoryStore>,
    clock: ManualClock,
    times: Option<(Moment, Moment)>,
    timeline: Timeline,
    rules: Vec<RuleScore>,
    degraded: u64,
}

/// What came of a trial.
pub(super) struct Results {
    /// The one that was put in place of the rules' own.
    pub(super) algorithm: Option<Algorithm>,
    pub(super) policy: Arc<Policy>,
    /// Of the first request and the last.
    pub(super) times: Option<(Moment, Moment)>,
    pub(super) timeline: Timeline,
    pub(super) rules: Vec<RuleResult>,
    /// Whether `max_memory` was reached.
    pub(super) was_full: bool,
}

impl Trial {
    /// The rules as they are. Peaks are of what keys ask for.
    pub(super) fn as_written(config: Config) -> Self {
        Self::new(None, config, Measure::Asked)
    }

    /// The rules under another algorithm. Peaks are of what gets through.
    pub(super) fn under(algorithm: Algorithm, config: Config) -> Self {
        let policy = config.policy.with_algorithm(algorithm);
        Self::new(Some(algorithm), Config { policy, ..config }, Measure::Passed)
    }

    fn new(algorithm: Option<Algorithm>, config: Config, measure: Measure) -> Self {
        let clock = ManualClock::new();
        let store = Arc::new(MemoryStore::new(clock.clock(), config.settings.store.max_memory));
        let gate = Gate::new(config.policy, store.clone());
        Self {
            algorithm,
            rules: gate.policy().rules().iter().map(|rule| RuleScore::new(rule, measure)).collect(),
            policy: gate.policy(),
            rehearsal: Rehearsal::new(gate),
            store,
            clock,
            times: None,
            timeline: Timeline::default(),
            degraded: 0,
        }
    }

    /// Records must come in order of time.
    pub(super) fn play(&mut self, record: &Record, wanted: &Wanted) -> anyhow::Result<&Verdict> {
        let (time, ask, status) = (record.time, record.ask(), record.status);
        let (_, now) = self.times.get_or_insert((time, Moment::default()));
        if *now != time {
            *now = time;
            self.clock.set(Duration::from_micros(time.0));
        }
        let request = wanted.of(record);
        let is_decided = self.rehearsal.play(&request, ask, status).is_some();
        ensure!(is_decided, "the store in memory did not answer");
        let verdict = self.rehearsal.verdict();

        self.timeline.add(time, verdict.outcome());
        self.degraded += u64::from(verdict.is_degraded());
        let is_granted = verdict.is_allowed();
        for rulings in self.rehearsal.rulings().chunk_by(|a, b| a.rule == b.rule) {
            let rule = rulings[0].rule;
            let name = |key| {
                let shown = self.rehearsal.show_key(&request, ask, rule, key);
                let parts = shown.iter().flat_map(|key| &key.parts);
                let parts: Vec<_> = parts.map(|(_, value)| excerpt::printable(value)).collect();
                if parts.is_empty() { "(all requests)".to_owned() } else { parts.join(" ") }
            };
            self.rules[rule].add(&Sighting { time, is_granted, name: &name }, rulings);
        }
        Ok(verdict)
    }

    pub(super) fn finish(self) -> Results {
        let rules = self.rules.into_iter().zip(self.policy.rules());
        Results {
            algorithm: self.algorithm,
            times: self.times,
            rules: rules.map(|(score, rule)| score.finish(rule, self.times)).collect(),
            timeline: self.timeline.over(self.times),
            was_full: self.degraded > 0 || self.store.stats().evictions > 0,
            policy: self.policy,
        }
    }
}

/// Keeps the `count` keys that weigh most, which must be fewer than there are.
fn keep_heaviest<V>(keys: &mut HashMap<Client, V>, count: usize, weight: impl Fn(&V) -> u64) {
    let mut all: Vec<_> = keys.drain().collect();
    all.select_nth_unstable_by_key(count, |(_, value)| Reverse(weight(value)));
    keys.extend(all.into_iter().take(count));
}

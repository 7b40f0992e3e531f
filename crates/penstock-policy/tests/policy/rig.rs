//! A gate on a manual clock, over any store.

use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use penstock::ManualClock;
use penstock::store::{Adjustment, Key, MemoryStore, Pending, Request, Secret, Store, StoreError};
use penstock_policy::{Ask, Config, Gate, Hold, Verdict, Via};

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

/// Midnight in Shanghai, and so the start of an hour everywhere that matters here.
const START: Duration = Duration::from_secs(1_798_819_200);

pub(crate) fn config(text: &str) -> Config {
    Config::parse(text, "rules.yaml").unwrap()
}

pub(crate) fn api() -> Ask {
    Ask::via(Via::Api)
}

pub(crate) struct Rig {
    pub(crate) gate: Gate,
    pub(crate) time: ManualClock,
}

/// Runs `test` once on each store, which starts empty.
pub(crate) fn on_every_store(rules: &str, test: impl Fn(&Rig)) {
    test(&Rig::new(rules));
    test(&Rig::over(rules, |time| Arc::new(Unhurried(memory(time)))));
}

fn memory(time: &ManualClock) -> MemoryStore {
    MemoryStore::new(time.clock(), 64 << 20)
}

impl Rig {
    /// In memory.
    pub(crate) fn new(rules: &str) -> Self {
        Self::over(rules, |time| Arc::new(memory(time)))
    }

    fn over(rules: &str, store: impl FnOnce(&ManualClock) -> Arc<dyn Store>) -> Self {
        let time = ManualClock::at(START);
        Self { gate: Gate::new(config(rules).policy, store(&time)), time }
    }

    pub(crate) fn ask(&self, request: Pairs<'_>, ask: Ask) -> Verdict {
        block_on(self.gate.check(request, ask))
    }

    pub(crate) fn check(&self, request: Pairs<'_>) -> Verdict {
        self.ask(request, api())
    }

    pub(crate) fn peek(&self, request: Pairs<'_>) -> Verdict {
        block_on(self.gate.peek(request, api()))
    }

    pub(crate) fn admit(&self, request: Pairs<'_>) -> Verdict {
        block_on(self.gate.admit(request, Ask::via(Via::Gateway)))
    }

    /// The hold, if the reservation is granted.
    pub(crate) fn reserve(&self, cost: u64) -> Option<Hold> {
        block_on(self.gate.reserve(&[("user", "a")], api().cost(cost))).take_hold()
    }

    /// How many of `count` such requests pass.
    pub(crate) fn passes(&self, request: Pairs<'_>, count: usize) -> usize {
        (0..count).filter(|_| self.check(request).is_allowed()).count()
    }

    /// The names of the enforced rules that apply.
    pub(crate) fn applying(&self, request: Pairs<'_>) -> Vec<String> {
        let mut rules: Vec<_> = self.peek(request).limits().map(|l| l.rule.to_owned()).collect();
        rules.dedup();
        rules
    }

    pub(crate) fn reload(&self, rules: &str) -> Vec<String> {
        self.gate.swap(config(rules).policy)
    }

    pub(crate) fn wait(&self, seconds: u64) {
        self.time.advance(Duration::from_secs(seconds));
    }
}

/// A store that never answers in place, which takes the gate down its other path.
struct Unhurried(MemoryStore);

impl Store for Unhurried {
    fn secret(&self) -> Secret {
        self.0.secret()
    }

    fn decide<'a>(&'a self, requests: &'a mut [Request<'_>]) -> Pending<'a, ()> {
        Pending::new(async { self.0.decide(requests).await })
    }

    fn adjust(&self, adjustments: &[Adjustment<'_>]) -> Pending<'static, Result<(), StoreError>> {
        self.0.adjust(adjustments)
    }

    fn reset(
        &self,
        key: Key,
        limits: &[penstock::Limit],
    ) -> Pending<'static, Result<(), StoreError>> {
        self.0.reset(key, limits)
    }
}

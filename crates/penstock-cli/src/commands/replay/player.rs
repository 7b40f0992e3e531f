//! Puts recorded requests to the rules on a virtual clock.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::anyhow;
use penstock::ManualClock;
use penstock::store::MemoryStore;
use penstock_policy::{Config, Gate, Name, Values, Verdict, Via};

use super::json_lines::Record;

static VIA: LazyLock<Option<Name>> = LazyLock::new(|| "via".parse().ok());

/// It keeps usage in a memory of its own, whatever store the file names.
pub(super) struct Player {
    gate: Gate,
    clock: ManualClock,
    latest: Duration,
    pub(super) played: u64,
    /// How many records were earlier than one before them, and so were decided at its time.
    pub(super) late: u64,
}

impl Player {
    pub(super) fn new(config: Config) -> Self {
        let clock = ManualClock::new();
        let store = MemoryStore::new(clock.clock(), config.settings.store.max_memory);
        let gate = Gate::new(config.policy, Arc::new(store));
        Self { gate, clock, latest: Duration::ZERO, played: 0, late: 0 }
    }

    pub(super) fn gate(&self) -> &Gate {
        &self.gate
    }

    pub(super) fn play(&mut self, record: &Record<'_>) -> anyhow::Result<Verdict> {
        self.played += 1;
        self.late += u64::from(record.time < self.latest);
        self.latest = self.latest.max(record.time);
        self.clock.set(self.latest);

        let ask = record.request.ask(via(record).unwrap_or(Via::Api));
        let verdict = self.gate.admit(&record.request, ask).now();
        let mut verdict = verdict.map_err(|_| anyhow!("the store in memory did not answer"))?;
        if let Some((mut hold, status)) = verdict.take_hold().zip(record.status) {
            hold.status(status);
        }
        Ok(verdict)
    }
}

/// A record may say which front end it came through.
fn via(record: &Record<'_>) -> Option<Via> {
    let values = Values::of(&record.request, VIA.as_ref()?);
    Via::named(str::from_utf8(values.first()?).ok()?)
}

//! The numbers that turn load into a factor.

use std::time::Duration;

use super::{Level, Load};
use crate::LimitError;

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// The settings of an [`Adaptive`](super::Adaptive).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// The time between readings. The default is 60 s.
    pub every: Duration,
    /// If either figure is over this, the limit is lowered. The default is 80 and 80.
    pub high: Load,
    /// If both are under this, the limit is raised. The default is 50 and 50.
    pub low: Load,
    /// The factor of a lowered limit. The default is 0.7.
    pub down: f64,
    /// The factor of a raised limit. The default is 1.3.
    pub up: f64,
    /// How many readings in a row must call for a rise. The default is 2.
    pub rise_after: u64,
    /// How long a reading counts. The default is three times `every`.
    pub stale_after: Option<Duration>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            every: Duration::from_secs(60),
            high: Load { cpu: 80.0, memory: 80.0 },
            low: Load { cpu: 50.0, memory: 50.0 },
            down: 0.7,
            up: 1.3,
            rise_after: 2,
            stale_after: None,
        }
    }
}

impl Tuning {
    /// Fails on the first setting that makes no sense.
    pub fn check(&self) -> Result<(), LimitError> {
        let Self { every, high, low, down, up, rise_after, .. } = *self;
        let demands = [
            ("every", (Duration::from_secs(1)..=LONGEST).contains(&every), "from 1s to 24h"),
            ("high", high.is_valid(), "from 0% to 100%"),
            ("low", low.is_valid(), "from 0% to 100%"),
            ("low", low.cpu <= high.cpu && low.memory <= high.memory, "no more than `high`"),
            ("down", (0.001..=1.0).contains(&down), "from 0.001 to 1, such as 0.7"),
            ("up", (1.0..=10.0).contains(&up), "from 1 to 10, such as 1.3"),
            ("rise_after", rise_after >= 1, "at least 1"),
            ("stale_after", self.staleness() > every, "longer than `every`"),
        ];
        match demands.into_iter().find(|(_, is_met, _)| !is_met) {
            Some((name, _, what)) => Err(LimitError::new(name, format!("`{name}` must be {what}"))),
            None => Ok(()),
        }
    }

    /// The factor of a level.
    pub fn factor(&self, level: Level) -> f64 {
        match level {
            Level::Lowered => self.down,
            Level::Base => 1.0,
            Level::Raised => self.up,
        }
    }

    /// `stale_after`, or its default.
    pub(super) fn staleness(&self) -> Duration {
        self.stale_after.unwrap_or(self.every.saturating_mul(3))
    }

    pub(super) fn level_for(&self, load: Load) -> Level {
        if load.cpu > self.high.cpu || load.memory > self.high.memory {
            Level::Lowered
        } else if load.cpu < self.low.cpu && load.memory < self.low.memory {
            Level::Raised
        } else {
            Level::Base
        }
    }
}

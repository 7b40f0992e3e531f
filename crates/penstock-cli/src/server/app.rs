//! What all front ends and workers share.

use std::sync::Arc;

use penstock::Clock;
use penstock::store::Store;
use penstock_policy::{Config, Gate, Settings};

/// The state of one server.
pub(crate) struct App {
    /// The settings as they were at the start.
    pub(crate) settings: Settings,
    /// The rules in force and the store. Every decision goes through it.
    pub(crate) gate: Gate,
    pub(crate) clock: Clock,
}

impl App {
    pub(super) fn new(config: Config, store: Arc<dyn Store>, clock: Clock) -> Self {
        Self { settings: config.settings, gate: Gate::new(config.policy, store), clock }
    }
}

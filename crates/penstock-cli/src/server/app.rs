//! What all front ends and workers share.

use penstock::Clock;
use penstock_policy::{Config, Gate, Settings, Via};
use penstock_tower::RateLimitLayer;

use super::Backend;

/// The state of one server.
pub(crate) struct App {
    /// The settings as they were at the start.
    pub(crate) settings: Settings,
    /// The rules in force and the store. Every decision goes through it.
    pub(crate) gate: Gate,
    pub(crate) backend: Backend,
    pub(crate) clock: Clock,
}

impl App {
    pub(super) fn new(config: Config, backend: Backend, clock: Clock) -> Self {
        let gate = Gate::new(config.policy, backend.store());
        Self { settings: config.settings, gate, backend, clock }
    }

    /// The HTTP layer over the gate, for a front end that end users' requests come through.
    pub(crate) fn layer(&self, via: Via) -> RateLimitLayer {
        RateLimitLayer::from_gate(self.gate.clone(), via)
            .trusted_proxies(self.settings.trusted_proxies.iter().copied())
            .client_ip_header(self.settings.client_ip_header.clone())
    }
}

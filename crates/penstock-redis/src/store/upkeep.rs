//! What the store's thread does unasked, from joining the fleet to leaving it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Shared;
use crate::Error;
use crate::client::Discovery;

const BEAT_EVERY: Duration = Duration::from_millis(250);
const LONGEST_FAREWELL: Duration = Duration::from_secs(1);

impl Shared {
    /// This node's time, in microseconds.
    pub(super) fn now(&self) -> u64 {
        self.clock.now().steady
    }

    /// Tries once to join, and leaves the rest to tasks. Fails only for what time will not mend.
    pub(super) async fn start(self: Arc<Self>) -> Result<(), Error> {
        let mut discovery = Discovery::new(self.redis.router.clone());
        let found = discovery.look().await.is_ok();
        self.fleet.beat(&self.redis).await;
        if let Some(error @ Error::Config(_)) = self.problem() {
            return Err(error);
        }
        tokio::spawn(discovery.run(found));
        tokio::spawn(self.keep_up());
        Ok(())
    }

    async fn keep_up(self: Arc<Self>) {
        let dialer = &self.redis.router.dialer;
        let mut was_well = true;
        loop {
            let problem = self.problem();
            match &problem {
                Some(error) if was_well => tracing::warn!("the store is degraded: {error}"),
                None if !was_well => tracing::info!("Redis is in use again"),
                _ => {}
            }
            was_well = problem.is_none();

            let is_back = timeout(BEAT_EVERY, dialer.reconnected.notified()).await.is_ok();
            if self.is_leaving.load(Relaxed) {
                return;
            }
            self.slots.renew(&self.batcher, is_back);
            self.fleet.beat(&self.redis).await;
            self.leases.sweep(self.now());
            self.refusals.iter().for_each(|refusals| refusals.sweep(self.now()));
        }
    }

    pub(super) async fn stop(self: Arc<Self>) {
        if self.is_leaving.swap(true, Relaxed) {
            return;
        }
        self.hand_back_all();
        let farewell = async {
            while !self.batcher.is_idle() {
                sleep(Duration::from_millis(1)).await;
            }
            self.fleet.leave(&self.redis).await;
        };
        _ = timeout(LONGEST_FAREWELL, farewell).await;
    }
}

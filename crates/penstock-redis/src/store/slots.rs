//! The concurrency slots that this node holds in Redis. They lapse there unless they are renewed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock::store::Receipt;
use rustc_hash::FxHashMap;

use super::batcher::Batcher;
use super::fleet::random_id;
use crate::script::{Action, Place, Step};

pub(super) struct Slots {
    renew_every: Duration,
    /// By their holder's id, which is a receipt's mark.
    held: Mutex<FxHashMap<u64, Held>>,
    /// Each node counts on from its own random number.
    next_holder: AtomicU64,
}

struct Held {
    place: Place,
    count: u64,
    renewed: Instant,
}

/// The step that leaves `holder`, who had `before` slots, with `after`.
pub(super) fn hold(place: Place, holder: u64, before: u64, after: u64) -> Step {
    Step { place, action: Action::Hold { before, after }, holder }
}

impl Slots {
    pub(super) fn new(lifetime: Duration) -> Self {
        let next_holder = AtomicU64::new(random_id());
        Self { renew_every: lifetime / 4, held: Mutex::default(), next_holder }
    }

    pub(super) fn new_holder(&self) -> u64 {
        self.next_holder.fetch_add(1, Relaxed)
    }

    /// Renews the receipt's slots until they are freed.
    pub(super) fn keep(&self, place: Place, receipt: Receipt) {
        let held = Held { place, count: receipt.permits, renewed: Instant::now() };
        self.held.lock().insert(receipt.mark, held);
    }

    /// Stops renewing `count` of the receipt's slots, and returns what frees them in Redis.
    pub(super) fn free(&self, place: Place, receipt: Receipt, count: u64) -> Step {
        let (holder, mut all) = (receipt.mark, self.held.lock());
        let Some(held) = all.remove(&holder) else {
            return hold(place, holder, receipt.permits, 0);
        };
        let (before, after) = (held.count, held.count.saturating_sub(count));
        if after > 0 {
            all.insert(holder, Held { count: after, ..held });
        }
        hold(place, holder, before, after)
    }

    /// Renews those that are due, or all, which puts them back in a Redis that has lost them.
    pub(super) fn renew(&self, batcher: &Arc<Batcher>, all: bool) {
        let now = Instant::now();
        // The lock is held throughout, so that no renewal is queued behind its own release.
        for (&holder, held) in self.held.lock().iter_mut() {
            if all || now.duration_since(held.renewed) >= self.renew_every {
                batcher.submit_one(hold(held.place, holder, held.count, held.count));
                held.renewed = now;
            }
        }
    }
}

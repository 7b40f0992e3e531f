//! Counting connections and streams, by the handles that they hold.

use std::sync::Arc;

/// Counts open connections or streams: each holds a clone of it.
#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<()>);

impl Tally {
    pub(crate) fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// A place under a listener's `max_connections`, which is free again once this is dropped.
pub(crate) struct Seat {
    taken: Tally,
    capacity: usize,
}

impl Seat {
    /// The listener's own, which does not count.
    pub(crate) fn first(capacity: usize) -> Self {
        Self { taken: Tally::default(), capacity }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Another under the same cap, unless all are taken.
    pub(crate) fn another(&self) -> Option<Self> {
        let seat = Self { taken: self.taken.clone(), capacity: self.capacity };
        (seat.taken.count() <= self.capacity).then_some(seat)
    }
}

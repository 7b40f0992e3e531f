//! Where queued requests spend their wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{Pass, Stop};

/// Holds delayed requests, up to a number shared by all clones.
#[derive(Clone, Debug)]
pub(crate) struct WaitingRoom {
    pub(crate) capacity: usize,
    held: Arc<AtomicUsize>,
}

impl WaitingRoom {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, held: Arc::default() }
    }

    /// The longest wait to ask for: unlimited, or zero if the room is full. A request that cannot be
    /// held is then refused by its limit, free of charge and with a true retry time.
    #[inline]
    pub(super) fn max_wait(&self) -> Option<Duration> {
        (self.held.load(Ordering::Relaxed) >= self.capacity).then_some(Duration::ZERO)
    }

    /// Lets a request pass once `wait` is over.
    #[inline(always)]
    pub(super) fn pass_after(&self, wait: Duration, pass: &mut Pass) -> Result<(), Stop> {
        if wait.is_zero() { Ok(()) } else { Err(self.hold(wait, std::mem::take(pass))) }
    }

    /// Counts one more request as held, for as long as the seat is kept.
    pub(super) fn seat(&self) -> Seat {
        self.held.fetch_add(1, Ordering::Relaxed);
        Seat(Arc::clone(&self.held))
    }

    fn hold(&self, wait: Duration, pass: Pass) -> Stop {
        let seat = self.seat();
        // The wait runs from the decision, however late the future is first polled.
        let turn = tokio::time::sleep(wait);
        Stop::Later(Box::pin(async move {
            turn.await;
            drop(seat);
            Ok(pass)
        }))
    }
}

pub(super) struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

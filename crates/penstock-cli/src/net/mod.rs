//! Sockets, below any protocol.

mod bell;
mod linger;
mod socket;
mod watchdog;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

pub(crate) use bell::Bell;
pub(crate) use linger::Lingering;
pub(crate) use socket::Socket;
pub(crate) use watchdog::{Excuse, Pulse, Watchdog};

/// Sends small writes at once, and finds out when a silent peer has vanished.
///
/// Accepted sockets inherit both from their listener.
pub(crate) fn tune(socket: SockRef<'_>) -> io::Result<()> {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(30))
        .with_interval(Duration::from_secs(10));
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&probes)
}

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

//! The accept loop: caps a listener's connections and spreads them over the workers.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use rustix::net::{SendFlags, send};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedSender;

use super::workers::Worker;
use crate::log::seldom;
use crate::net::{Lingering, Seat, Tally};

/// How many clients past the cap may linger at once. Any more are told and at once closed, which
/// one that is still sending sees as a reset.
const MAX_REFUSING: usize = 128;
/// Descriptors kept for the store, the log, and clients being refused.
const SPARE_DESCRIPTORS: u64 = 256;

/// What travels with an accepted socket. `seat` counts towards its listener, and `load` its worker.
pub(super) struct Ticket {
    pub(super) listener: usize,
    pub(super) peer: SocketAddr,
    pub(super) seat: Seat,
    pub(super) load: Tally,
}

/// The way to one worker.
pub(super) struct Door {
    pub(super) inbox: UnboundedSender<(std::net::TcpStream, Ticket)>,
    pub(super) connections: Tally,
}

/// One listener's loop. It runs on the first worker, which `doors` lists first.
pub(super) struct Acceptor {
    pub(super) name: &'static str,
    pub(super) listener: usize,
    pub(super) socket: TcpListener,
    pub(super) seats: Seat,
    pub(super) home: Rc<Worker>,
    pub(super) doors: Rc<[Door]>,
}

impl Acceptor {
    pub(super) async fn run(self) {
        let refusing = Tally::default();
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => match self.seats.another() {
                    Some(seat) => self.assign(stream, peer, seat),
                    None => self.refuse(stream, refusing.clone()),
                },
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    seldom!(error, "{} cannot accept a connection: {error}", self.name);
                    // Out of descriptors or memory: trying again at once would only spin.
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
        }
    }

    /// Gives the connection to the worker that has the fewest.
    fn assign(&self, stream: TcpStream, peer: SocketAddr, seat: Seat) {
        let doors = self.doors.iter().enumerate();
        let Some((worker, door)) = doors.min_by_key(|(_, door)| door.connections.count()) else {
            return;
        };
        let ticket = Ticket { listener: self.listener, peer, seat, load: door.connections.clone() };
        if worker == 0 {
            self.home.serve(stream, ticket);
        } else if let Ok(stream) = stream.into_std() {
            let _ = door.inbox.send((stream, ticket));
        }
    }

    fn refuse(&self, stream: TcpStream, refusing: Tally) {
        let (name, cap) = (self.name, self.seats.capacity());
        seldom!(warn, "{name} is refusing clients: it has {cap} connections open");
        // A new socket has room for so little.
        let _ = send(&stream, self.home.front_end(self.listener).busy_reply(), SendFlags::empty());
        if refusing.count() <= MAX_REFUSING {
            tokio::spawn(async move {
                let _ = Lingering::new(stream).shutdown().await;
                drop(refusing);
            });
        }
    }
}

/// Raises the limit on open files as far as needed or allowed, and returns the cap that fits it.
pub(super) fn connection_cap(wanted: usize) -> usize {
    // A seat at the gateway needs a second descriptor for its upstream, and a third share
    // is left to the other listeners.
    const DESCRIPTORS_EACH: u64 = 3;
    let Ok(descriptors) = rlimit::increase_nofile_limit(u64::MAX) else { return wanted };
    let fits = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_EACH).max(16);
    if fits >= wanted as u64 {
        return wanted;
    }
    tracing::info!("{descriptors} open files (ulimit -n) allow {fits} connections per listener");
    fits as usize
}

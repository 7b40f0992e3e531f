//! The reservations that are waiting to be settled.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock::Clock;
use penstock::store::Secret;
use penstock_policy::Hold;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sync::lock;

pub(super) const MAX_OPEN: usize = 250_000;
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// Names a reservation. It begins with its expiry, so one ordered map serves to find and to expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    expires: u64,
    node: u64,
    secret: u128,
}

/// Why a reservation is not open here.
#[derive(Debug, PartialEq)]
pub(super) enum Absent {
    /// Another node made it, or this one before a restart.
    Elsewhere,
    Expired,
    Settled,
}

/// The right to keep one reservation. It is taken before anything is charged.
pub(super) type Place = OwnedSemaphorePermit;

pub(super) struct Reservations {
    clock: Clock,
    /// Tells this process's ids from all others.
    node: u64,
    places: Arc<Semaphore>,
    open: Mutex<Open>,
}

/// A request that no rule applied to has no hold, and is settled like any other.
type Open = BTreeMap<Id, (Option<Hold>, Place)>;

impl Reservations {
    pub(super) fn new(clock: Clock, max_open: usize) -> Self {
        let node = random() as u64;
        Self { clock, node, places: Arc::new(Semaphore::new(max_open)), open: Mutex::default() }
    }

    /// A place, unless all are taken.
    pub(super) fn place(&self) -> Option<Place> {
        self.places.clone().try_acquire_owned().ok()
    }

    /// Keeps the hold for `lifetime`, under an id that cannot be guessed.
    pub(super) fn keep(&self, place: Place, hold: Option<Hold>, lifetime: Duration) -> Id {
        let lifetime = u64::try_from(lifetime.as_micros()).unwrap_or(u64::MAX);
        let expires = self.clock.now().steady.saturating_add(lifetime);
        let id = Id { expires, node: self.node, secret: random() };
        lock(&self.open).insert(id, (hold, place));
        id
    }

    /// Removes a reservation, and returns its hold if it was still open.
    pub(super) fn take(&self, id: Id) -> Result<Option<Hold>, Absent> {
        let found = lock(&self.open).remove(&id);
        match found {
            _ if id.node != self.node => Err(Absent::Elsewhere),
            _ if id.expires <= self.clock.now().steady => Err(Absent::Expired),
            found => found.map(|(hold, _)| hold).ok_or(Absent::Settled),
        }
    }

    pub(super) async fn expire_for_ever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.expire();
        }
    }

    /// Forgets those whose time is up. They stay charged, and their concurrency slots are freed.
    fn expire(&self) {
        let expires = self.clock.now().steady.saturating_add(1);
        let first_alive = Id { expires, node: 0, secret: 0 };
        let mut open = lock(&self.open);
        let alive = open.split_off(&first_alive);
        let expired = std::mem::replace(&mut *open, alive);
        // Freeing slots calls the store, which must not happen under the lock.
        drop(open);
        drop(expired);
    }
}

fn random() -> u128 {
    u128::from_le_bytes(Secret::random().0)
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}-{:032x}", self.node, self.expires, self.secret)
    }
}

impl FromStr for Id {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (node, rest) = text.split_once('-').unwrap_or_default();
        let (expires, secret) = rest.split_once('-').unwrap_or_default();
        Ok(Self {
            expires: u64::from_str_radix(expires, 16)?,
            node: u64::from_str_radix(node, 16)?,
            secret: u128::from_str_radix(secret, 16)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use penstock::ManualClock;

    use super::*;

    #[test]
    fn places_are_bounded_and_come_back_on_settling_or_expiry() {
        let clock = ManualClock::new();
        let reservations = Reservations::new(clock.clock(), 3);
        let [first, second, third] = [1, 2, 3].map(|seconds| {
            let place = reservations.place().unwrap();
            reservations.keep(place, None, Duration::from_secs(seconds))
        });
        assert!(reservations.place().is_none());

        assert!(reservations.take(third).is_ok());
        clock.advance(Duration::from_secs(1));
        reservations.expire();
        assert_eq!(lock(&reservations.open).keys().collect::<Vec<_>>(), [&second]);
        assert_eq!(reservations.places.available_permits(), 2);
        assert_eq!(reservations.take(first).err(), Some(Absent::Expired));
        assert_eq!(reservations.take(third).err(), Some(Absent::Settled));
    }
}

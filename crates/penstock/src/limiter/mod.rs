//! The limiters that programs call.
//!
//! [`Limiter`] and [`KeyedLimiter`] differ only in where they keep usage. Each has its `terms` under
//! the same lock as that usage, and decides directly while the terms are plain. Everything else
//! (waiting, slots, reservations, a key's own limits) is written once, on the `desk`, which is one
//! key's view of both while the lock is held.

mod acquire;
mod desk;
mod forecast;
mod keyed;
mod line;
mod pace;
mod permit;
mod refused;
mod single;
mod target;
mod terms;
mod waiting;

pub use acquire::Acquire;
pub use keyed::{KeyedLimiter, KeyedLimiterBuilder};
pub use pace::{Paced, pace};
pub use permit::{Permit, Reservation};
pub use refused::Refused;
pub use single::Limiter;

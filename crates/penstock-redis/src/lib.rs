//! One exact rate limit across many machines, on plain Redis 6.2 or later, or Valkey.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let store = penstock_redis::RedisStore::connect("redis://127.0.0.1:6379").await?;
//! let limiter = store.limiter("search", "100/min")?;
//! if limiter.check("alice").await.is_allowed() {
//!     // go ahead
//! }
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | limit keys across programs | [`RedisStore::limiter`] |
//! | apply a rules file across nodes | [`RedisStore`] as a [`Store`](penstock::store::Store) |
//! | choose the time-out, or what happens while Redis is away | [`RedisStore::builder`] |
//! | run commands of your own over the same connections | [`RedisStore::redis`] |
//!
//! The store has a thread of its own, so its futures may be awaited on any executor.

mod builder;
mod client;
mod error;
mod health;
mod registry;
mod script;
mod store;

pub use builder::RedisStoreBuilder;
pub use client::{Redis, Script};
pub use error::Error;
pub use health::Health;
pub use penstock::store::OnFailure;
/// The crate whose commands and values [`Redis`] takes and returns.
pub use redis;
pub use store::{Member, RedisStore};

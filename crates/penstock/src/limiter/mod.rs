//! The limiters that programs call.

mod keyed;
mod single;

pub use keyed::{KeyedLimiter, KeyedLimiterBuilder};
pub use single::Limiter;

//! What the client is told.

mod fields;
mod grpc;
mod language;
mod number;
mod quota;
mod refusal;

use std::time::Duration;

use http::HeaderValue;

pub(crate) use self::fields::Named;
pub use self::language::Language;
pub use self::quota::Header;
pub(crate) use self::quota::{HeaderSet, Quota};
pub use self::refusal::Refusal;

/// A wait as the value of `Retry-After`: whole seconds, rounded up, and at least one.
pub fn retry_after(wait: Duration) -> HeaderValue {
    number::number(retry_seconds(wait))
}

fn retry_seconds(wait: Duration) -> u64 {
    seconds_up(wait).max(1)
}

#[inline]
fn seconds_up(time: Duration) -> u64 {
    time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0))
}

//! What is kept about each rule for its operator: counts, and the keys seen most.

#[cfg(feature = "prometheus")]
mod prometheus;
mod spelling;
mod tally;
mod top_keys;

#[cfg(feature = "prometheus")]
pub use prometheus::{Histogram, MetricWriter};
pub use spelling::ShownKey;
pub(crate) use spelling::{Spellings, Trail};
pub use tally::Counts;
pub(crate) use tally::{Tally, Unjudged};
pub use top_keys::TopKey;

//! Rate limiting for axum, tonic and hyper, as a tower layer.

#[cfg(feature = "policy")]
mod file;
mod judge;
mod layer;
mod reply;
mod request;
mod service;

#[cfg(feature = "policy")]
pub use file::FileError;
pub use layer::RateLimitLayer;
pub use reply::{Header, Language, Refusal, retry_after};
pub use service::{RateLimit, ResponseBody, ResponseFuture};

//! The store against real servers, which each test starts for itself.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod conformance;
mod support;

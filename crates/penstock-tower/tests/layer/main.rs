//! The layer, as its users call it.
#![allow(clippy::unwrap_used, reason = "a broken set-up should fail its test")]

mod address;
mod attributes;
mod headers;
mod holds;
mod queue;
mod refusal;
mod support;

//! The library as a program uses it: waiting, settling, slots and changing limits.
#![allow(clippy::unwrap_used, clippy::panic)]

mod adaptive;
mod changing;
mod counters;
mod footprint;
mod schedule;
mod settling;
mod slots;
mod support;
mod waiting;

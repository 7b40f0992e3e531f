//! The library as a program uses it: waiting, settling, slots and changing limits.
#![allow(clippy::unwrap_used, clippy::panic)]

mod changing;
mod footprint;
mod schedule;
mod settling;
mod slots;
mod support;
mod waiting;

//! The `penstock` binary as a library, so that tests and benchmarks can reach it.

mod commands;
mod front_ends;
mod live;
mod log;
mod net;
mod observe;
mod server;
mod sync;
mod web;

pub use commands::Cli;
pub use live::Rules;
pub use server::Server;

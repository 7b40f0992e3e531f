//! The `penstock` binary as a library, so that tests and benchmarks can reach it.

mod commands;

pub use commands::Cli;

//! The `penstock` command.

use std::process::ExitCode;

use clap::Parser;
use penstock_cli::Cli;

fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

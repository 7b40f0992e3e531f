//! The command line. Each command has a folder with its arguments and a `run`.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Exact rate limiting, as a gateway or as a service.
#[derive(Debug, Parser)]
#[command(name = "penstock", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {}

impl Cli {
    /// Runs the command. An error is worded for the user.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {}
    }
}

//! `penstock tier`: the tiers given to keys on a running server.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use penstock_policy::MAX_VALUE_BYTES;

use super::remote::{Remote, table};
use crate::front_ends::admin::tiers::{Assigned, MAX_KEYS, SetTier, Tier, UnsetTier};
use crate::web::MAX_BODY_BYTES;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the tiers, and how many keys each has been given
    List,
    /// Give keys a tier, whatever the rules' `members` say
    Set {
        /// A tier that the rules mention
        tier: String,
        #[command(flatten)]
        keys: Keys,
    },
    /// Leave keys' tiers to the rules' `members` again
    Unset(Keys),
}

#[derive(Debug, clap::Args)]
struct Keys {
    /// Values of the rules' `tiers.key`
    #[arg(required_unless_present = "from", value_name = "KEY")]
    keys: Vec<String>,
    /// A file with one key a line, or - for standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub(super) fn run(Args { action, remote }: Args) -> anyhow::Result<ExitCode> {
    let (tier, Keys { mut keys, from }) = match action {
        Action::List => return remote.print(remote.get("/v1/tiers")?, tiers_in_words),
        Action::Set { tier, keys } => (Some(tier), keys),
        Action::Unset(keys) => (None, keys),
    };
    if let Some(path) = from {
        keys.extend(read(&path).with_context(|| format!("cannot use {}", path.display()))?);
    }
    // JSON may double a key's length, and adds its quotes.
    let longest = keys.iter().map(|key| 2 * key.len() + 8).max().context("there are no keys")?;
    let mut done = 0;
    for keys in keys.chunks((MAX_BODY_BYTES / longest).clamp(1, MAX_KEYS)).map(<[_]>::to_vec) {
        let sent: anyhow::Result<Assigned> = match tier.clone() {
            Some(tier) => remote.post("/v1/tiers/set", &SetTier { tier, keys }),
            None => remote.post("/v1/tiers/unset", &UnsetTier { keys }),
        };
        done += match done {
            0 => sent?.keys,
            _ => {
                sent.with_context(|| format!("stopped after {done} keys; it is safe to repeat"))?
                    .keys
            }
        };
    }
    remote.print(Assigned { keys: done }, |Assigned { keys }| {
        let keys = if keys == 1 { "1 key".to_owned() } else { format!("{keys} keys") };
        match tier {
            Some(tier) => format!("Gave {keys} the tier {tier}."),
            None => format!("Left the tier of {keys} to the rules."),
        }
    })
}

/// Only digests are kept, so a key that was misread could never be noticed later.
fn read(path: &Path) -> anyhow::Result<Vec<String>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source);
    let mut keys = Vec::new();
    for (line, number) in BufReader::new(text).lines().zip(1..) {
        let line = line.with_context(|| format!("line {number}"))?;
        // Files that were joined keep their byte-order marks.
        let parts = line.split(['\r', '\u{feff}']);
        for key in parts.map(str::trim).filter(|key| !key.is_empty()) {
            ensure!(
                is_one_key(key),
                "line {number} is not one key; write one a line, with no quotes, comments or other \
                 columns, and give a key that looks like these as an argument"
            );
            keys.push(key.to_owned());
        }
    }
    Ok(keys)
}

fn is_one_key(text: &str) -> bool {
    // A spreadsheet saves a long number as 1.23457E+18.
    let is_rounded = text.contains("E+") && text.parse::<f64>().is_ok();
    text.len() <= MAX_VALUE_BYTES
        && !text.contains(|c: char| c.is_control() || ",;\"".contains(c))
        && !text.starts_with(['#', '`', '\''])
        && !is_rounded
}

fn tiers_in_words(tiers: Vec<Tier>) -> String {
    let row = |Tier { name, assigned, in_rules }| {
        let remark = if in_rules { "" } else { "not in the rules, so these keys are in default" };
        [name, assigned.to_string(), remark.to_owned()]
    };
    table(["TIER", "ASSIGNED", ""], tiers.into_iter().map(row))
}

//! `penstock replay`: runs recorded traffic through the rules on a virtual clock.

mod json_lines;
mod player;
mod summary;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use penstock::Algorithm;
use penstock_policy::Config;
use player::Player;
use summary::Summary;

const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The rules file
    rules: PathBuf,

    /// JSON Lines, oldest first, each a check request plus `time`; `-` is standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// Print each request's decision, one a line, as /v1/check would answer
    #[arg(long)]
    decisions: bool,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::finish_output(replay(&args))
}

fn replay(args: &Args) -> anyhow::Result<()> {
    let mut player = Player::new(Config::load(&args.rules)?);
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut summary, mut json) = (Summary::default(), Vec::new());
    for log in &args.logs {
        each_line(log, |line| {
            let verdict = player.play(&json_lines::parse(line)?)?;
            if !args.decisions {
                summary.add(&verdict);
                return Ok(());
            }
            json.clear();
            verdict.write_json(&mut json);
            json.push(b'\n');
            Ok(out.write_all(&json)?)
        })?;
    }
    if !args.decisions {
        write!(out, "{summary}")?;
    }
    out.flush()?;
    notes(&player).iter().for_each(|note| eprintln!("note: {note}"));
    Ok(())
}

/// Hands over each line that is not blank. An error gains the file's name and the line's number.
fn each_line(path: &Path, mut take: impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let unreadable = || format!("{}: cannot read it", path.display());
    let bytes: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).with_context(unreadable)?),
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let (mut text, mut line) = (BufReader::new(text), Vec::new());
    for number in 1u64.. {
        line.clear();
        let mut bounded = text.by_ref().take(MAX_LINE_BYTES as u64 + 1);
        if bounded.read_until(b'\n', &mut line).with_context(unreadable)? == 0 {
            break;
        }
        let place = || format!("{}:{number}", path.display());
        ensure!(line.len() <= MAX_LINE_BYTES, "{}: a line may be at most 1 MiB", place());
        if !line.trim_ascii().is_empty() {
            take(line.trim_ascii_end()).with_context(place)?;
        }
    }
    Ok(())
}

/// What the decisions alone would hide.
fn notes(player: &Player) -> Vec<String> {
    let mut notes = Vec::new();
    if player.played == 0 {
        notes.push("the log holds no requests".to_owned());
    }
    if player.late > 0 {
        notes.push(format!(
            "{} requests were out of order, and were decided at the latest time before them",
            player.late
        ));
    }
    for rule in player.gate().policy().rules() {
        let (name, counts) = (rule.name(), rule.counts());
        let counted = [
            (counts.stand_ins, "lacked its key, so their ip stood in"),
            (counts.skipped, "lacked its key, so it did not apply to them"),
            (counts.shadow_refusals, "would have been refused, were it not in shadow"),
        ];
        for (count, what) in counted.into_iter().filter(|(count, _)| *count > 0) {
            notes.push(format!("rule `{name}`: {count} requests {what}"));
        }
        if rule.limits().any(|limit| limit.algorithm() == Algorithm::Concurrency) {
            notes.push(format!("rule `{name}`: in a replay, a request frees its slot at once"));
        }
    }
    notes
}

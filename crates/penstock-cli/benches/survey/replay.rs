//! `penstock replay`, on one core so that its time is its CPU.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::{Trial, micros};

const REQUESTS: u64 = 200_000;

/// The log begins with one request for each known key, and those count in the mean.
pub(crate) fn run(trial: Trial<'_>) -> String {
    let (case, folder) = (trial.case, tempfile::tempdir().unwrap());
    let [rules, log] = ["rules.yaml", "log.jsonl"].map(|name| folder.path().join(name));
    fs::write(&rules, case.rules(trial.interface)).unwrap();

    let (mut out, mut speller) = (BufWriter::new(File::create(&log).unwrap()), case.speller());
    let keys = (0..case.known_keys).chain((0..REQUESTS).map(case.key_of));
    for (line, key) in (0_u64..).zip(keys) {
        let time = format_args!("{}.{:05}", 1_798_876_800 + line / 100_000, line % 100_000);
        let user = speller.spell(key);
        writeln!(out, r#"{{"time":{time},"attributes":{{"user":"{user}"}}}}"#).unwrap();
    }
    out.flush().unwrap();

    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.arg("replay").args([rules, log]).arg("--json").stderr(Stdio::inherit());
    let start = Instant::now();
    let output = command.output().unwrap();
    let each = micros(start.elapsed()) / (case.known_keys + REQUESTS) as f64;

    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["requests"], case.known_keys + REQUESTS);
    trial.check_refusals(report["refused"].as_u64().unwrap(), REQUESTS);
    format!("mean {each:>7.3} µs")
}

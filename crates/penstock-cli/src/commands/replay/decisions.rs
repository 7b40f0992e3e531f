//! `--decisions`: made in order of time, printed in the order of the input.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, StdoutLock, Write};

use anyhow::Context;
use penstock_policy::Verdict;

use super::input::Origin;

pub(super) struct Decisions {
    out: BufWriter<StdoutLock<'static>>,
    logs: Vec<Backlog>,
    json: Vec<u8>,
}

/// What cannot be printed yet of one log.
#[derive(Default)]
struct Backlog {
    next: u64,
    /// Answers that came before the answer to entry `next`.
    early: BTreeMap<u64, Vec<u8>>,
    /// Logs are replayed side by side, so all but the first wait on disk.
    spool: Option<BufWriter<File>>,
}

impl Decisions {
    pub(super) fn new(logs: usize) -> Self {
        let logs = std::iter::repeat_with(Backlog::default).take(logs).collect();
        Self { out: BufWriter::new(io::stdout().lock()), logs, json: Vec::new() }
    }

    pub(super) fn decided(&mut self, origin: Origin, verdict: &Verdict) -> anyhow::Result<()> {
        verdict.write_json(&mut self.json);
        self.put(origin)
    }

    /// A line that is no request gets an answer too, so that answers and lines stay in step.
    pub(super) fn skipped(&mut self, origin: Origin, why: &str) -> anyhow::Result<()> {
        serde_json::to_writer(&mut self.json, &serde_json::json!({ "skipped": why }))?;
        self.put(origin)
    }

    fn put(&mut self, Origin { log, entry }: Origin) -> anyhow::Result<()> {
        let Backlog { next, early, spool } = &mut self.logs[log as usize];
        self.json.push(b'\n');
        if entry != *next {
            early.insert(entry, self.json.split_off(0));
            return Ok(());
        }
        *next += 1;
        while let Some(json) = early.remove(next) {
            self.json.extend(json);
            *next += 1;
        }
        let out: &mut dyn Write = match spool {
            _ if log == 0 => &mut self.out,
            Some(spool) => spool,
            None => {
                let file = tempfile::tempfile().context("cannot make a temporary file")?;
                spool.insert(BufWriter::new(file))
            }
        };
        out.write_all(&self.json)?;
        self.json.clear();
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        for spool in self.logs.into_iter().filter_map(|log| log.spool) {
            let mut file = spool.into_inner()?;
            file.rewind()?;
            io::copy(&mut file, &mut self.out)?;
        }
        self.out.flush()
    }
}

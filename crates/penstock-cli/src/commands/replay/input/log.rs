//! One log, read a request at a time, with every line accounted for.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use indicatif::ProgressBar;
use penstock_policy::{Ask, Via};
use penstock_tower::wire::Proxies;

use super::lines::{Lines, MAX_LINE_BYTES};
use super::reading::{Reading, Unreadable};
use super::record::{Origin, Packed, Record, Wanted};
use crate::commands::replay::excerpt;
use crate::commands::replay::formats::{Joined, Line, Options, Parser, UnknownUnit};

/// A file with no readable line among this many is taken for something other than a log.
const PATIENCE: u64 = 1000;

/// What all the logs of a replay share.
pub(super) struct Intake {
    pub(super) wanted: Wanted,
    pub(super) options: Options,
    pub(super) proxies: Proxies,
    /// For each of the wanted attributes, whether any request has had it.
    pub(super) seen: Vec<bool>,
    pub(super) reading: Reading,
}

pub(super) enum Entry {
    Request(Record),
    Skipped(Origin, String),
}

pub(super) struct Log {
    name: String,
    lines: Lines,
    parser: Parser,
    next: Origin,
    is_understood: bool,
    first_fault: Option<Unreadable>,
}

impl Log {
    pub(super) fn open(path: &Path, log: u32, progress: &ProgressBar) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let open = || {
            let source: Box<dyn Read + Send> = match name == "-" {
                true => Box::new(io::stdin()),
                false => Box::new(File::open(path)?),
            };
            Lines::new(Box::new(progress.wrap_read(source)))
        };
        Ok(Self {
            lines: open().with_context(|| format!("{name}: cannot read it"))?,
            name,
            parser: Parser::default(),
            next: Origin { log, entry: 0 },
            is_understood: false,
            first_fault: None,
        })
    }

    /// What the next line that is not blank holds.
    #[inline]
    pub(super) fn next(&mut self, intake: &mut Intake) -> anyhow::Result<Option<Entry>> {
        loop {
            let whole = match self.lines.next() {
                Ok(Some(line)) => line,
                Ok(None) => return self.check_is_a_log().map(|()| None),
                Err(error) => {
                    bail!("{}: cannot read past line {}: {error}", self.name, self.lines.number())
                }
            };
            let (is_too_long, line) = (whole.len() > MAX_LINE_BYTES, trim(whole));
            let count = &mut intake.reading.lines;
            count.total += 1;
            if line.is_empty() {
                count.blank += 1;
                continue;
            }
            let origin = self.next;
            self.next.entry += 1;
            let parsed = match is_too_long {
                true => Err(anyhow!("a line may be at most 1 MiB")),
                false => self.parser.parse(line, intake.options),
            };
            self.is_understood |= parsed.is_ok();
            let taken = parsed.map(|line| intake.take(line, origin));
            return match taken {
                Ok(entry) => Ok(Some(entry)),
                Err(error) if let Some(&Joined { second }) = error.downcast_ref() => {
                    // Each of the two is counted in its turn.
                    intake.reading.lines.total -= 1;
                    self.next = origin;
                    let space_after = whole.len() - whole.trim_ascii_end().len();
                    self.lines.split(second + space_after);
                    continue;
                }
                Err(error) => {
                    intake.reading.of_unknown_unit += u64::from(error.is::<UnknownUnit>());
                    let text = excerpt::of_line(line);
                    let fault = Unreadable::new(&self.name, self.lines.number(), &error, text);
                    self.skip(fault, origin, &mut intake.reading).map(Some)
                }
            };
        }
    }

    #[cold]
    fn skip(
        &mut self,
        fault: Unreadable,
        origin: Origin,
        reading: &mut Reading,
    ) -> anyhow::Result<Entry> {
        let entry = Entry::Skipped(origin, format!("{}: {}", fault.place(), fault.reason));
        self.first_fault.get_or_insert_with(|| fault.clone());
        reading.add_unreadable(fault);
        if self.next.entry == PATIENCE {
            self.check_is_a_log()?;
        }
        Ok(entry)
    }

    fn check_is_a_log(&self) -> anyhow::Result<()> {
        match &self.first_fault {
            Some(fault) if !self.is_understood => bail!(
                "{fault}\nNo line of {} could be read. Replay reads the common and combined log \
                 formats, Caddy's and Traefik's JSON, and JSON Lines of check requests, one a line, \
                 plain or gzip.",
                excerpt::printable(&self.name)
            ),
            _ => Ok(()),
        }
    }
}

impl Intake {
    #[inline]
    fn take(&mut self, line: Line<'_>, origin: Origin) -> Entry {
        let blank = |time, ask, status| Record {
            time,
            origin,
            ask,
            status,
            ip: None,
            values: Packed::default(),
        };
        let mut record;
        match line {
            Line::Access(mut access) => {
                access.look_behind(&self.proxies);
                record = blank(access.time, Ask::via(Via::Gateway), access.status);
                self.wanted.copy(&access, &mut record, &mut self.seen);
            }
            Line::Check(check) => {
                record = blank(check.time, check.ask, check.status);
                self.wanted.copy(&check.request, &mut record, &mut self.seen);
            }
            Line::NoRequest(why) => {
                self.reading.lines.not_requests += 1;
                return Entry::Skipped(origin, why.to_owned());
            }
        }
        self.reading.add_request(&record);
        Entry::Request(record)
    }
}

/// Drops space, the byte-order mark of a file that was appended, and the zeros that a log begins
/// with if it was truncated while open.
#[inline]
fn trim(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    line[line.iter().take_while(|&&byte| byte == 0).count()..].trim_ascii()
}

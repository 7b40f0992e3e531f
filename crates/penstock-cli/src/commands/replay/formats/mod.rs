//! What one line of a log says. Each line is told apart by itself, so formats may be mixed.

mod access;
mod common;
mod json_lines;
mod json_logs;

use std::sync::LazyLock;

pub(super) use access::Access;
pub(super) use json_lines::Check;
use memchr::memmem::Finder;

pub(super) enum Line<'a> {
    Access(Access<'a>),
    Check(Check<'a>),
    /// A line that is understood, but that no limiter would have seen.
    NoRequest(&'static str),
}

#[derive(Default)]
pub(super) struct Parser {
    common: common::Parser,
}

impl Parser {
    /// The `line` is trimmed and not empty. Headers are read only on demand.
    #[inline]
    pub(super) fn parse<'a>(
        &mut self,
        line: &'a [u8],
        wants_headers: bool,
    ) -> anyhow::Result<Line<'a>> {
        match line.starts_with(b"{") {
            true => parse_json(line, wants_headers),
            false => self.common.parse(line, wants_headers),
        }
    }
}

fn parse_json(line: &[u8], wants_headers: bool) -> anyhow::Result<Line<'_>> {
    static OURS: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""attributes""#));
    if OURS.find(line).is_some()
        && let Ok(check) = json_lines::parse(line)
    {
        return Ok(Line::Check(check));
    }
    json_logs::parse(line, wants_headers)
        .unwrap_or_else(|| json_lines::parse(line).map(Line::Check))
}

/// A status, also as a program that has only floats writes it.
fn parse_status(text: &str) -> Option<u16> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

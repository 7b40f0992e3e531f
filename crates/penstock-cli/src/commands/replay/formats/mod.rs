//! What one line of a log says. Each line is told apart by itself, so formats may be mixed.

mod access;
mod common;
mod json_lines;
mod json_logs;

use std::sync::LazyLock;

pub(super) use access::Access;
pub(super) use json_lines::Check;
pub(super) use json_logs::{DurationUnit, UnknownUnit};
use memchr::memmem::Finder;
use serde::de::IgnoredAny;

#[expect(clippy::large_enum_variant, reason = "it is matched where it lies, and never moved")]
pub(super) enum Line<'a> {
    /// It has been read into the caller's [`Access`], which is too large to move for each line.
    Access,
    Check(Check<'a>),
    /// A line that is understood, but that no limiter would have seen.
    NoRequest(&'static str),
}

#[derive(Clone, Copy)]
pub(super) struct Options {
    /// Headers are read only on demand.
    pub(super) wants_headers: bool,
    pub(super) caddy_duration: Option<DurationUnit>,
}

/// Lines with no newline between them, to be read one by one.
#[derive(Debug, thiserror::Error)]
#[error("it is several lines with no newline between them")]
pub(super) struct Joined {
    /// For each line after the first, how far from the end it begins. No line is empty.
    pub(super) seams: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Parser {
    common: common::Parser,
}

impl Parser {
    /// The `line` is trimmed and not empty, and `access` is blank.
    #[inline]
    pub(super) fn parse<'a>(
        &mut self,
        line: &'a [u8],
        options: Options,
        access: &mut Access<'a>,
    ) -> anyhow::Result<Line<'a>> {
        match line.starts_with(b"{") {
            true => parse_json(line, options, access)
                .map_err(|error| joined_json(line).map_or(error, Into::into)),
            false => self.common.parse(line, options.wants_headers, access),
        }
    }
}

fn parse_json<'a>(
    line: &'a [u8],
    options: Options,
    access: &mut Access<'a>,
) -> anyhow::Result<Line<'a>> {
    static OURS: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""attributes""#));
    if OURS.find(line).is_some()
        && let Ok(check) = json_lines::parse(line)
    {
        return Ok(Line::Check(check));
    }
    json_logs::parse(line, options, access)
        .unwrap_or_else(|| json_lines::parse(line).map(Line::Check))
}

/// It finds all the seams at once, since to read what is left at each would take quadratic time.
fn joined_json(line: &[u8]) -> Option<Joined> {
    let mut objects = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
    // An address such as `::1`, a byte-order mark, or the zeros of a truncated log.
    let begins_a_line = |byte: &u8| byte.is_ascii_alphanumeric() || b"{:\xEF\0".contains(byte);
    let (mut seams, mut rest) = (Vec::new(), line);
    while rest.starts_with(b"{") && matches!(objects.next(), Some(Ok(_))) {
        rest = line[objects.byte_offset()..].trim_ascii_start();
        seams.extend(rest.first().is_some_and(begins_a_line).then_some(rest.len()));
    }
    (!seams.is_empty()).then_some(Joined { seams })
}

/// A status, also as a program that has only floats writes it.
fn parse_status(text: &str) -> Option<u16> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

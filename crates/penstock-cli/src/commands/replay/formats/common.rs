//! The common and combined formats of nginx and Apache:
//!
//! ```text
//! [HOST:PORT] CLIENT IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT" ["FORWARDED-FOR"]]
//! ```

use std::iter::successors;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use memchr::{memchr, memchr_iter, memchr2, memrchr};
use penstock_tower::wire::parse_node;

use super::access::{Access, Text, split_at};
use super::{Joined, Line};
use crate::commands::replay::moment::Moment;

const HEADERS: [&str; 3] = ["referer", "user-agent", "x-forwarded-for"];
const RUN_TOGETHER: &str =
    "it is two lines that lost the newline between them, and it is unclear where the first ends";

#[derive(Default)]
pub(super) struct Parser {
    /// The latest times as written and as read, since most lines repeat one of them.
    recent: [(Vec<u8>, Moment); 4],
}

impl Parser {
    #[inline]
    pub(super) fn parse<'a>(
        &mut self,
        line: &'a [u8],
        wants_headers: bool,
        access: &mut Access<'a>,
    ) -> anyhow::Result<Line<'a>> {
        let Some((who, time, rest)) = around_time(line) else {
            bail!("it is not JSON, nor a log line like CLIENT - - [TIME] \"REQUEST\" STATUS");
        };
        access.time = self.time(time)?;
        ensure!(!is_cut_short(who), RUN_TOGETHER);
        read_client(who, access).context("it does not begin with the client's address")?;
        let Some((request, rest)) = quoted(rest) else { bail!("the request has no closing quote") };
        let Some((status, rest)) = status(rest) else { bail!("no status follows the request") };
        if memchr2(b']', b'{', rest).is_some() {
            self.check_is_one_line(rest)?;
        }
        let Some((method, target)) = method_and_target(request.text) else {
            return Ok(Line::NoRequest("the client sent no HTTP request"));
        };
        access.status = status;
        access.method = method.into();
        access.target = Quoted { text: target, ..request }.unescaped();
        if wants_headers {
            read_headers(rest, access);
        }
        Ok(Line::Access)
    }

    /// Looks for another line in the `rest` of one, which is what follows its status.
    #[cold]
    fn check_is_one_line(&mut self, rest: &[u8]) -> anyhow::Result<()> {
        let mut unseen = rest;
        let start = loop {
            let Some((before, time, after)) = around_time(unseen) else {
                let Some(start) = json_at_end(rest) else { return Ok(()) };
                bail!(Joined { seams: vec![rest.len() - start] });
            };
            // A lone space is the gap after a header that a client chose to end with a time.
            let is_request =
                |(text, rest): (Quoted<'_>, _)| text.text != b" " && status(rest).is_some();
            if quoted(after).is_some_and(is_request) && self.time(time).is_ok() {
                let before = &rest[..rest.len() - unseen.len() + before.len()];
                break memrchr(b'"', before).map_or(0, |quote| quote + 1);
            }
            unseen = after;
        };
        // Only a closing quote marks the end of the first: `200 5` and `1.2.3.4` run together.
        let (first, second) = rest.split_at(start);
        let quotes = successors(quoted(first), |(_, rest)| quoted(rest));
        let is_closed =
            matches!(quotes.enumerate().last(), Some((index, (_, []))) if index % 2 == 1);
        ensure!(is_closed && !second.starts_with(b" "), RUN_TOGETHER);
        bail!(Joined { seams: vec![second.len()] })
    }

    #[inline]
    fn time(&mut self, text: &[u8]) -> anyhow::Result<Moment> {
        if let Some((_, moment)) =
            self.recent.iter().find(|(known, _)| !known.is_empty() && known == text)
        {
            return Ok(*moment);
        }
        self.new_time(text)
    }

    fn new_time(&mut self, text: &[u8]) -> anyhow::Result<Moment> {
        let Some(time) = Timestamp::strptime("%d/%b/%Y:%H:%M:%S%.f %z", text)
            .ok()
            .or_else(|| str::from_utf8(text).ok()?.parse().ok())
        else {
            bail!("the time is not like [02/Jan/2027:08:00:00 +0000] or [2027-01-02T08:00:00Z]");
        };
        self.recent.rotate_right(1);
        let (latest, moment) = &mut self.recent[0];
        *moment = Moment::checked("time", time.as_microsecond())?;
        text.clone_into(latest);
        Ok(*moment)
    }
}

/// What comes before `[TIME]`, the time, and what follows the request's opening quote.
///
/// A client chooses its user name, which may hold brackets, but its quotes are escaped.
#[inline]
fn around_time(line: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let before_quote = |quote| line[..quote].trim_ascii_end().strip_suffix(b"]");
    let (quote, head) = memchr_iter(b'"', line).find_map(|at| Some((at, before_quote(at)?)))?;
    let bracket = memrchr(b'[', head)?;
    Some((&head[..bracket], &head[bracket + 1..], &line[quote + 1..]))
}

/// Whether a line was cut off before its request, and the next goes on from there.
#[inline]
fn is_cut_short(who: &[u8]) -> bool {
    let Some(earlier) = who.strip_suffix(b" - - ") else { return false };
    // The first line's own `- -`, and then the second's address.
    earlier.len() > "255.255.255.255".len() && earlier.windows(4).any(|part| part == b" - -")
}

/// Where a JSON line begins that follows a closing quote or a number, and runs to the end.
fn json_at_end(text: &[u8]) -> Option<usize> {
    let start = memchr_iter(b'{', text).find(|&at| text[at + 1..].starts_with(b"\""))?;
    let is_joined = matches!(text[..start].last(), Some(b'"' | b'0'..=b'9'));
    (is_joined && text.ends_with(b"}")).then_some(start)
}

#[inline]
fn read_client<'a>(who: &'a [u8], access: &mut Access<'a>) -> Option<()> {
    if let Some(ip) = plain_ipv4(who) {
        access.ip = Some(ip);
        return Some(());
    }
    let mut words = who.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let (first, second) = (words.next()?, words.next()?);
    let is_host = first.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(byte));
    let is_name = is_host && first.iter().any(u8::is_ascii_alphabetic) && words.count() == 1;
    match (parse_node(first), parse_node(second)) {
        (_, Some(ip)) if is_host => (access.host, access.ip) = (Some(first.into()), Some(ip)),
        (Some(ip), None) => access.ip = Some(ip),
        (None, None) if is_name && (first == b"unix:" || !first.contains(&b':')) => {
            access.client_name = Some(first);
        }
        _ => return None,
    }
    Some(())
}

/// The address in `192.0.2.1 - `, which is how nearly every line begins.
#[inline]
fn plain_ipv4(mut text: &[u8]) -> Option<IpAddr> {
    let mut bits = 0;
    for end in *b"... " {
        let digits =
            text.iter().take(4).position(|&byte| byte == end).filter(|&count| count > 0)?;
        let octet = u8::try_from(number(&text[..digits])?).ok()?;
        (bits, text) = (bits << 8 | u32::from(octet), &text[digits + 1..]);
    }
    text.starts_with(b"-").then(|| Ipv4Addr::from_bits(bits).into())
}

/// Of up to three digits.
#[inline]
fn number(digits: &[u8]) -> Option<u16> {
    let add = |sum, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u16::from(digit - b'0'));
    digits.iter().try_fold(0, add)
}

#[inline]
fn status(text: &[u8]) -> Option<(Option<u16>, &[u8])> {
    let text = text.trim_ascii_start();
    let length = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    match text.split_at(length) {
        (b"-", rest) => Some((None, rest)),
        (digits @ [_, _, _], rest) => Some((Some(number(digits)?), rest)),
        _ => None,
    }
}

#[inline]
fn method_and_target(request: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = request.iter().position(|&byte| !byte.is_ascii_alphabetic() && byte != b'-')?;
    let (method, rest) = request.split_at(length);
    let rest = rest.strip_prefix(b" ").filter(|_| length > 0)?;
    let target = match rest.iter().rposition(|&byte| byte == b' ') {
        Some(space) if rest[space..].starts_with(b" HTTP/") => rest[..space].trim_ascii(),
        None if rest.starts_with(b"/") => rest,
        _ => return None,
    };
    (!target.is_empty()).then_some((method, target))
}

fn read_headers<'a>(mut rest: &'a [u8], access: &mut Access<'a>) {
    for name in HEADERS {
        let Some((value, after)) = split_at(rest, b'"').1.get(1..).and_then(quoted) else { return };
        if value.text != b"-" {
            access.headers.push((name.as_bytes().into(), value.unescaped()));
        }
        rest = after;
    }
}

#[derive(Clone, Copy)]
struct Quoted<'a> {
    text: &'a [u8],
    has_escapes: bool,
}

/// The text up to a closing quote, and what follows that.
#[inline]
fn quoted(text: &[u8]) -> Option<(Quoted<'_>, &[u8])> {
    let mut from = 0;
    loop {
        let at = from + memchr2(b'"', b'\\', text.get(from..)?)?;
        if text[at] == b'"' {
            return Some((Quoted { text: &text[..at], has_escapes: from > 0 }, &text[at + 1..]));
        }
        from = at + 2;
    }
}

impl<'a> Quoted<'a> {
    /// Undoes `\x22`, as nginx writes it, and `\"`, as Apache does.
    #[inline]
    fn unescaped(self) -> Text<'a> {
        if self.has_escapes { self.without_escapes().into() } else { self.text.into() }
    }

    #[cold]
    fn without_escapes(self) -> Vec<u8> {
        let (mut plain, mut rest) = (Vec::new(), self.text);
        while let Some(at) = memchr(b'\\', rest) {
            let (byte, length) = escape(&rest[at + 1..]).unwrap_or((b'\\', 0));
            plain.extend(rest[..at].iter().chain([&byte]));
            rest = &rest[at + 1 + length..];
        }
        plain.extend(rest);
        plain
    }
}

/// The byte that the text after a backslash stands for, and how much of the text says so.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    match text.first()? {
        b'x' => Some((u8::from_str_radix(str::from_utf8(text.get(1..3)?).ok()?, 16).ok()?, 3)),
        b't' => Some((b'\t', 1)),
        &byte @ (b'"' | b'\\') => Some((byte, 1)),
        _ => None,
    }
}

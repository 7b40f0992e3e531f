//! Path normalisation, so that no spelling of a path escapes its rule.
//!
//! Servers disagree about odd paths: `/items/a%2Fb` has two segments for some and three for
//! others, and `/items/..` may be the root or an item. Such a path gets a reading for each view,
//! and a rule applies if any reading matches.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

type Bytes = SmallVec<[u8; 128]>;

/// A request's path, as sent and as servers may understand it.
#[derive(Debug)]
pub(crate) struct Path<'a> {
    sent: Cow<'a, [u8]>,
    resolved: Reading,
    others: Vec<Reading>,
}

/// A decoded path that begins and ends with a slash, and has no empty segment.
#[derive(Debug, PartialEq)]
pub(crate) struct Reading {
    folded: Bytes,
    /// Empty unless it differs from `folded`.
    cased: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
enum View {
    /// Decodes everything first, as nginx does.
    Resolved,
    /// Resolves dots but keeps an encoded slash in its segment, as a URL parser does.
    Url,
    /// Takes the segments as they come, as most routers do.
    Routed,
}

impl<'a> Path<'a> {
    #[inline]
    pub(crate) fn new(sent: Cow<'a, [u8]>) -> Self {
        if is_plain(&sent) {
            let mut bytes = Bytes::from_slice(&sent);
            if !sent.ends_with(b"/") {
                bytes.push(b'/');
            }
            return Self { sent, resolved: Reading::new(bytes), others: Vec::new() };
        }
        let resolved = Reading::under(View::Resolved, &sent);
        let mut others = Vec::new();
        for view in [View::Url, View::Routed] {
            let reading = Reading::under(view, &sent);
            if reading != resolved && !others.contains(&reading) {
                others.push(reading);
            }
        }
        Self { sent, resolved, others }
    }

    /// The reading that counts as the attribute `path`.
    pub(crate) fn resolved(&self) -> &Reading {
        &self.resolved
    }

    pub(crate) fn readings(&self) -> impl Iterator<Item = &Reading> {
        std::iter::once(&self.resolved).chain(&self.others)
    }

    /// The path as the upstream gets it. Only what cannot be sent unescaped is decoded.
    pub(crate) fn original(&self) -> Bytes {
        let mut rest = without_query(&self.sent);
        let mut original = Bytes::new();
        while let Some(&first) = rest.first() {
            let escaped = rest.get(..3).and_then(|escape| percent_decode(escape).next());
            let (byte, length) = match escaped {
                Some(byte) if first == b'%' && (byte == b' ' || !byte.is_ascii()) => (byte, 3),
                _ => (first, 1),
            };
            original.push(byte);
            rest = &rest[length..];
        }
        original
    }
}

impl Reading {
    #[inline]
    fn new(mut folded: Bytes) -> Self {
        let mut cased = Bytes::new();
        if folded.iter().fold(false, |upper, byte| upper | byte.is_ascii_uppercase()) {
            cased.extend_from_slice(&folded);
            folded.make_ascii_lowercase();
        }
        Self { folded, cased }
    }

    fn under(view: View, sent: &[u8]) -> Self {
        let mut path = Bytes::from_slice(b"/");
        let separates = |byte: &u8| *byte == b'/' || (*byte == b'\\' && view != View::Routed);
        for segment in without_query(sent).split(separates) {
            let decoded: Bytes = percent_decode(segment).collect();
            if view == View::Resolved {
                decoded.split(separates).for_each(|segment| append(&mut path, segment, view));
            } else {
                append(&mut path, &decoded, view);
            }
        }
        Self::new(path)
    }

    /// In lower case, for comparing.
    pub(crate) fn folded(&self) -> &[u8] {
        &self.folded
    }

    /// In the letter case that was sent, for taking parameters from.
    pub(crate) fn cased(&self) -> &[u8] {
        if self.cased.is_empty() { &self.folded } else { &self.cased }
    }

    /// In lower case and without the final slash, for counting and showing.
    pub(crate) fn key(&self) -> &[u8] {
        &self.folded[..(self.folded.len() - 1).max(1)]
    }
}

fn append(path: &mut Bytes, segment: &[u8], view: View) {
    let name = match segment.iter().position(|&byte| byte == b';') {
        Some(0) if view == View::Routed => segment,
        end => &segment[..end.unwrap_or(segment.len())],
    };
    match name {
        b"" => {}
        b"." if view != View::Routed => {}
        b".." if view != View::Routed => {
            let parent = path[..path.len() - 1].iter().rposition(|&byte| byte == b'/');
            path.truncate(parent.unwrap_or(0) + 1);
        }
        _ => {
            for &byte in name {
                match byte {
                    b'/' => path.extend_from_slice(b"%2F"),
                    _ => path.push(byte),
                }
            }
            path.push(b'/');
        }
    }
}

fn without_query(path: &[u8]) -> &[u8] {
    path.split(|&byte| byte == b'?' || byte == b'#').next().unwrap_or_default()
}

/// Whether every server reads the path alike. Written without branches, so that it vectorises.
#[inline]
fn is_plain(path: &[u8]) -> bool {
    let [b'/', rest @ ..] = path else { return false };
    !path.iter().zip(rest).fold(false, |odd, (&before, &byte)| {
        let special =
            (byte == b'%') | (byte == b';') | (byte == b'\\') | (byte == b'?') | (byte == b'#');
        odd | special | ((before == b'/') & ((byte == b'/') | (byte == b'.')))
    })
}

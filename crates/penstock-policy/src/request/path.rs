//! Path normalisation, so that no spelling of a path escapes its rule.
//!
//! Servers disagree about odd paths: `/items/a%2Fb` has two segments for some and three for
//! others, and `/items/..` may be the root or an item. Such a path gets a reading for each view,
//! and a rule applies if any reading matches.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

type Bytes = SmallVec<[u8; 96]>;

/// A request's path, as sent and as servers may understand it.
#[derive(Debug)]
pub(crate) struct Path<'a> {
    sent: Cow<'a, [u8]>,
    /// The only reading of a plain path, in lower case.
    plain: Bytes,
    /// Each distinct reading of any other, in lower case and in its own.
    odd: Vec<[Vec<u8>; 2]>,
}

/// A decoded path with no empty segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading<'a> {
    /// In lower case, for comparing. It begins and ends with a slash.
    pub(crate) folded: &'a [u8],
    /// In the letter case that was sent, for taking parameters from.
    pub(crate) cased: &'a [u8],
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
    #[inline(always)]
    pub(crate) fn new(sent: Cow<'a, [u8]>) -> Self {
        let mut path = Self { sent, plain: Bytes::new(), odd: Vec::new() };
        path.read();
        path
    }

    fn read(&mut self) {
        if is_plain(&self.sent) {
            self.plain.extend(self.sent.iter().map(u8::to_ascii_lowercase));
            if !self.sent.ends_with(b"/") {
                self.plain.push(b'/');
            }
            return;
        }
        for view in [View::Resolved, View::Url, View::Routed] {
            let cased = view.read(&self.sent);
            if self.odd.iter().all(|[_, known]| *known != cased) {
                self.odd.push([cased.to_ascii_lowercase(), cased]);
            }
        }
    }

    /// The reading that counts as the attribute `path`.
    #[inline]
    pub(crate) fn resolved(&self) -> Reading<'_> {
        self.odd.first().map_or(Reading { folded: &self.plain, cased: &self.sent }, Reading::of)
    }

    #[inline]
    pub(crate) fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        std::iter::once(self.resolved()).chain(self.odd.iter().skip(1).map(Reading::of))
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

impl<'a> Reading<'a> {
    fn of([folded, cased]: &'a [Vec<u8>; 2]) -> Self {
        Self { folded, cased }
    }

    /// In lower case and without the final slash, for counting.
    pub(crate) fn key(self) -> &'a [u8] {
        &self.folded[..(self.folded.len() - 1).max(1)]
    }
}

impl View {
    fn read(self, sent: &[u8]) -> Vec<u8> {
        let mut path = vec![b'/'];
        let separates = |byte: &u8| *byte == b'/' || (*byte == b'\\' && self != Self::Routed);
        for segment in without_query(sent).split(separates) {
            let decoded = Cow::from(percent_decode(segment));
            if self == Self::Resolved {
                decoded.split(separates).for_each(|segment| append(&mut path, segment, self));
            } else {
                append(&mut path, &decoded, self);
            }
        }
        path
    }
}

fn append(path: &mut Vec<u8>, segment: &[u8], view: View) {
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

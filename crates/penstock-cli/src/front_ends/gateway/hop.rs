//! What belongs to one hop of a message and must not travel on, and what each HTTP version needs.

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// Removes the hop-by-hop headers, and those that `Connection` names.
pub(super) fn strip(headers: &mut HeaderMap) {
    // One look at the few names present is cheaper than a lookup of each that might be.
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        let http::header::Entry::Occupied(entry) = headers.entry(&name) else { return };
        if name == CONNECTION {
            let values: smallvec::SmallVec<[_; 1]> = entry.remove_entry_mult().1.collect();
            named_in(values.iter()).for_each(|name| drop(headers.remove(name)));
        } else {
            entry.remove();
            if name == TRANSFER_ENCODING {
                // It overrode any length, which must not come back into force.
                headers.remove(CONTENT_LENGTH);
            }
        }
    }
}

/// The headers that `Connection` names as meant for this hop alone, beyond those that always are.
pub(super) fn private_names(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    named_in(headers.get_all(CONNECTION).iter())
}

/// The items of a comma-separated header.
pub(super) fn tokens(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Whether the header `name` lists `token`.
pub(super) fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    headers.get_all(name).iter().flat_map(tokens).any(|t| t.eq_ignore_ascii_case(token.as_bytes()))
}

/// Joins the cookies that HTTP/2 lets a client send apart, since HTTP/1.1 allows only one line.
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    if let Some(cookies) = joined(headers.get_all(COOKIE).iter(), "; ") {
        headers.insert(COOKIE, cookies);
    }
}

/// The values as one, if there are any.
pub(super) fn joined<'a>(
    values: impl Iterator<Item = &'a HeaderValue>,
    separator: &str,
) -> Option<HeaderValue> {
    let values: Vec<_> = values.map(HeaderValue::as_bytes).collect();
    values.first()?;
    HeaderValue::from_maybe_shared(bytes::Bytes::from(values.join(separator.as_bytes()))).ok()
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    // `Expect` is here because the gateway answers it itself, once the request is admitted.
    static NAMES: [HeaderName; 9] = [
        CONNECTION,
        TRANSFER_ENCODING,
        TE,
        UPGRADE,
        EXPECT,
        PROXY_AUTHENTICATE,
        PROXY_AUTHORIZATION,
        KEEP_ALIVE,
        PROXY_CONNECTION,
    ];
    NAMES.contains(name)
}

fn named_in<'a>(lines: impl Iterator<Item = &'a HeaderValue>) -> impl Iterator<Item = HeaderName> {
    let is_option = |word: &[u8]| {
        word.eq_ignore_ascii_case(b"keep-alive") || word.eq_ignore_ascii_case(b"close")
    };
    let words = lines.flat_map(tokens).filter(move |word| !is_option(word));
    // `Host` is the request's, whatever a client says.
    words
        .filter_map(|word| HeaderName::from_bytes(word).ok())
        .filter(|name| name != HOST && !is_hop_by_hop(name))
}

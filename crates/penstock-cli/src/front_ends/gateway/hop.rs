//! What belongs to one hop of a message and must not travel on, and what each HTTP version needs.

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};

/// Removes the hop-by-hop headers, and those that `Connection` names.
pub(super) fn strip(headers: &mut HeaderMap) {
    // One look at the few names present is cheaper than a lookup of each that might be.
    let mut implied = Vec::new();
    headers.retain(|name, value| {
        if !is_hop_by_hop(name) {
            return true;
        }
        if name == CONNECTION {
            implied.extend(private_names(value));
        } else if name == TRANSFER_ENCODING {
            // It overrode any length, which must not come back into force.
            implied.push(CONTENT_LENGTH);
        }
        false
    });
    implied.iter().for_each(|name| drop(headers.remove(name)));
}

/// The headers that a `Connection` line keeps to this hop, beyond those that always are.
pub(super) fn private_names(connection: &HeaderValue) -> impl Iterator<Item = HeaderName> {
    let is_option = |word: &[u8]| {
        word.eq_ignore_ascii_case(b"keep-alive") || word.eq_ignore_ascii_case(b"close")
    };
    // `Host` is the request's, whatever a client says.
    (tokens(connection).filter(move |word| !is_option(word)))
        .filter_map(|word| HeaderName::from_bytes(word).ok())
        .filter(|name| name != HOST && !is_hop_by_hop(name))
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

/// `Expect` is among them because the gateway answers it itself, once the request is admitted.
pub(super) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "expect"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

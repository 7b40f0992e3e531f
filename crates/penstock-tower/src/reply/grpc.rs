//! A refusal as gRPC clients expect it.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::RequestHead;

const NOT_IN_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, Copy)]
pub(super) enum Code {
    ResourceExhausted = 8,
    Internal = 13,
    Unavailable = 14,
}

/// The content type of a gRPC or gRPC-Web call.
pub(super) fn content_type<'a>(head: &RequestHead<'a>) -> Option<&'a HeaderValue> {
    let is_grpc = |value: &&HeaderValue| value.as_bytes().starts_with(b"application/grpc");
    (head.method == Method::POST).then(|| head.headers.get(CONTENT_TYPE))?.filter(is_grpc)
}

/// A response of headers alone, which is how gRPC fails a call before it begins.
pub(super) fn failure(
    content_type: &HeaderValue,
    code: Code,
    message: &str,
    retry_after: Option<Duration>,
) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type.clone());
    headers.insert("grpc-status", (code as u16).into());
    if let Ok(message) = utf8_percent_encode(message, NOT_IN_MESSAGE).to_string().try_into() {
        headers.insert("grpc-message", message);
    }
    // A client's retry policy obeys this, and takes a negative number for "never".
    let millis = |wait: Duration| wait.as_micros().div_ceil(1_000).try_into().unwrap_or(i32::MAX);
    headers.insert("grpc-retry-pushback-ms", retry_after.map_or(-1, millis).into());
    response
}

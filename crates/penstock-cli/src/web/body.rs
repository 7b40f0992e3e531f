//! Reading a request's body whole, within a size and a time.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::poll_immediate;
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use super::{Call, Failure};

pub(crate) const MAX_BODY_BYTES: usize = 4 << 20;

/// The body of the call.
pub(crate) async fn read_body(call: &mut Call) -> Result<Bytes, Failure> {
    let body = call.request.body_mut();
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    // Most bodies come in one piece with their head, and need neither a copy nor a timer.
    let first = match poll_immediate(next_piece(body)).await {
        Some(piece) => piece?.unwrap_or_default(),
        None => Bytes::new(),
    };
    if body.is_end_stream() {
        return Ok(first);
    }
    Box::pin(read_rest(first, body, call.timeout)).await
}

/// The body of the call, parsed as JSON. A failure names the field at fault.
pub(crate) async fn read_json<T: DeserializeOwned>(call: &mut Call) -> Result<T, Failure> {
    let body = read_body(call).await?;
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    serde_json::from_slice(text).map_err(|error| {
        // Tracking the path has a cost, so only a body known to be wrong pays it.
        let again = &mut serde_json::Deserializer::from_slice(text);
        match serde_path_to_error::deserialize::<_, T>(again) {
            Err(with_path) => Failure::bad_request(with_path),
            Ok(_) => Failure::bad_request(error),
        }
    })
}

async fn read_rest(first: Bytes, body: &mut Incoming, timeout: Duration) -> Result<Bytes, Failure> {
    let read = async {
        let mut whole = Vec::from(first);
        while let Some(piece) = next_piece(body).await? {
            if whole.len() + piece.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    };
    tokio::time::timeout(timeout, read).await.unwrap_or_else(|_| Err(Failure::slow_body()))
}

async fn next_piece(body: &mut Incoming) -> Result<Option<Bytes>, Failure> {
    let frame = body.frame().await.transpose().map_err(|_| Failure::broken_body())?;
    Ok(frame.and_then(|frame| frame.into_data().ok()))
}

fn too_large() -> Failure {
    let message = format_args!("the body is over the limit of {} MiB", MAX_BODY_BYTES >> 20);
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

impl Failure {
    pub(crate) fn slow_body() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly")
    }

    pub(crate) fn broken_body() -> Self {
        Self::bad_request("the request's body is cut short or wrongly framed")
    }
}

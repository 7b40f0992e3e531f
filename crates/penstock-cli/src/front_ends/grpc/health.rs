//! `grpc.health.v1.Health`. The server is healthy until it begins to stop.
//!
//! Its request and response each have one field, numbered 1, so they are read and written as the
//! protobuf wrappers of a string and of a number.

use prost::Message;
use tokio_util::sync::CancellationToken;

use super::call::{Call, Code, Status};
use super::envoy;

pub(super) const SERVICE: &str = "grpc.health.v1.Health";

const SERVING: u32 = 1;
const NOT_SERVING: u32 = 2;
const SERVICE_UNKNOWN: u32 = 3;

/// The whole server, the name that probes of Envoy's own service use, and the service itself.
const NAMES: [&str; 3] = ["", "ratelimit", envoy::SERVICE];

pub(super) async fn check(call: &mut Call, drain: &CancellationToken) -> Result<(), Status> {
    match status(call, drain).await? {
        SERVICE_UNKNOWN => Err(Status::new(Code::NotFound, "unknown service")),
        status => call.send(&status),
    }
}

pub(super) async fn watch(call: &mut Call, drain: &CancellationToken) -> Result<(), Status> {
    let status = status(call, drain).await?;
    call.send(&status)?;
    drain.run_until_cancelled(call.cancelled()).await;
    if status == SERVING {
        call.send(&NOT_SERVING)?;
    }
    Err(Status::draining())
}

async fn status(call: &mut Call, drain: &CancellationToken) -> Result<u32, Status> {
    let service = String::decode(call.only_message().await?)?;
    Ok(match NAMES.contains(&service.as_str()) {
        false => SERVICE_UNKNOWN,
        true if drain.is_cancelled() => NOT_SERVING,
        true => SERVING,
    })
}

//! A limited service, and requests to send it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, request};
use http_body_util::{BodyExt, Full};
use penstock::ManualClock;
use penstock::store::{MemoryStore, Store};
use penstock_policy::{Config, Gate, Via};
use penstock_tower::RateLimitLayer;
use tower::{Layer, ServiceExt, service_fn};

pub(crate) const PEER: &str = "192.0.2.1:4711";

/// A layer with these rules, on a clock that stands still.
pub(crate) fn rules(rules: &str) -> RateLimitLayer {
    rules_on(rules, memory(&ManualClock::new()))
}

pub(crate) fn memory(clock: &ManualClock) -> MemoryStore {
    MemoryStore::new(clock.clock(), 16 << 20)
}

pub(crate) fn rules_on(rules: &str, store: impl Store + 'static) -> RateLimitLayer {
    let config = Config::parse(&format!("rules: [{rules}]"), "rules.yaml").unwrap();
    RateLimitLayer::from_gate(Gate::new(config.policy, Arc::new(store)), Via::Layer)
}

pub(crate) fn get(target: &str) -> request::Builder {
    from(PEER, target)
}

pub(crate) fn from(peer: &str, target: &str) -> request::Builder {
    Request::get(target).extension(peer.parse::<SocketAddr>().unwrap())
}

/// Answers `ok`, with the status that the request's `x-status` asks for.
pub(crate) async fn app(request: Request<()>) -> Result<Response<Full<Bytes>>, Infallible> {
    let status = request.headers().get("x-status").map_or(&b"200"[..], |status| status.as_bytes());
    Ok(Response::builder().status(status).body("ok".into()).unwrap())
}

pub(crate) async fn send(layer: &RateLimitLayer, request: request::Builder) -> Response<Bytes> {
    let response = layer.layer(service_fn(app)).oneshot(request.body(()).unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

pub(crate) async fn statuses(
    layer: &RateLimitLayer,
    requests: impl IntoIterator<Item = request::Builder>,
) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(send(layer, request).await.status().as_u16());
    }
    statuses
}

pub(crate) fn json(response: &Response<Bytes>) -> serde_json::Value {
    serde_json::from_slice(response.body()).unwrap()
}

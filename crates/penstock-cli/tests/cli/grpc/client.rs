//! A tonic client, and Envoy's messages declared apart from the server's own.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use prost::Message;
use tokio::net::TcpStream;
use tonic::Status;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use crate::support::{Setup, http2};

pub(super) const METHOD: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
pub(super) const OK: i32 = 1;
pub(super) const OVER: i32 = 2;

/// One connection.
#[derive(Clone)]
pub(super) struct Channel {
    sender: SendRequest<Body>,
    pub(super) token: Option<&'static str>,
}

impl tower_service::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        *request.uri_mut() = format!("http://localhost{}", request.uri().path()).parse().unwrap();
        if let Some(token) = self.token {
            request
                .headers_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        Box::pin(self.sender.send_request(request))
    }
}

impl Channel {
    pub(super) async fn connect(server: &Setup) -> Self {
        let stream = TcpStream::connect(server.address("grpc")).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self { sender: http2::over(stream).await, token: None }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub(super) async fn send(&self, request: Request) -> Result<Response, Status> {
        let mut grpc = Grpc::new(self.clone());
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let (request, path) = (tonic::Request::new(request), METHOD.parse().unwrap());
        Ok(grpc.unary(request, path, ProstCodec::default()).await?.into_inner())
    }

    /// Asks in the domain `edge`.
    pub(super) async fn ask<const N: usize>(&self, descriptors: [Descriptor; N]) -> Response {
        self.send(request(descriptors)).await.unwrap()
    }
}

/// A message as it goes on the wire.
pub(super) fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

pub(super) fn request(descriptors: impl Into<Vec<Descriptor>>) -> Request {
    Request { domain: "edge".into(), descriptors: descriptors.into(), hits_addend: 0 }
}

/// A descriptor written as `key=value,key=value`.
pub(super) fn of(entries: &str) -> Descriptor {
    let entries = entries.split(',').map(|entry| entry.split_once('=').unwrap());
    let entries = entries.map(|(key, value)| Pair { key: key.into(), value: value.into() });
    Descriptor { entries: entries.collect(), ..Descriptor::default() }
}

#[derive(Clone, Message)]
pub(super) struct Request {
    #[prost(string, tag = 1)]
    pub(super) domain: String,
    #[prost(message, repeated, tag = 2)]
    pub(super) descriptors: Vec<Descriptor>,
    #[prost(uint32, tag = 3)]
    pub(super) hits_addend: u32,
}

#[derive(Clone, Message)]
pub(super) struct Descriptor {
    #[prost(message, repeated, tag = 1)]
    entries: Vec<Pair>,
    #[prost(message, optional, tag = 2)]
    limit: Option<Limit>,
    #[prost(message, optional, tag = 3)]
    hits_addend: Option<u64>,
    #[prost(bool, tag = 4)]
    is_negative_hits: bool,
}

impl Descriptor {
    pub(super) fn hits(self, hits: u64) -> Self {
        Self { hits_addend: Some(hits), ..self }
    }

    pub(super) fn refund(self, hits: u64) -> Self {
        Self { is_negative_hits: true, ..self.hits(hits) }
    }

    pub(super) fn limit(self, count: u32, unit: i32) -> Self {
        Self { limit: Some(Limit { count, unit, name: String::new() }), ..self }
    }
}

#[derive(Clone, Message)]
struct Pair {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Clone, Message)]
struct Limit {
    #[prost(uint32, tag = 1)]
    count: u32,
    #[prost(int32, tag = 2)]
    unit: i32,
    #[prost(string, tag = 3)]
    name: String,
}

#[derive(Message)]
pub(super) struct Response {
    #[prost(int32, tag = 1)]
    pub(super) overall_code: i32,
    #[prost(message, repeated, tag = 2)]
    pub(super) statuses: Vec<DescriptorStatus>,
    #[prost(message, repeated, tag = 3)]
    headers: Vec<Pair>,
}

impl Response {
    /// Each descriptor's code and what it has left. The overall code must be the worst of them.
    pub(super) fn left(&self) -> Vec<(i32, u32)> {
        assert_eq!(self.statuses.iter().map(|status| status.code).max(), Some(self.overall_code));
        self.statuses.iter().map(|status| (status.code, status.limit_remaining)).collect()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.key == name).map(|header| &*header.value)
    }
}

#[derive(Message)]
pub(super) struct DescriptorStatus {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(message, optional, tag = 2)]
    current_limit: Option<Limit>,
    #[prost(uint32, tag = 3)]
    limit_remaining: u32,
    #[prost(message, optional, tag = 4)]
    duration_until_reset: Option<prost_types::Duration>,
}

impl DescriptorStatus {
    /// The limit's name, count and unit, and the seconds until its reset.
    pub(super) fn limit(&self) -> Option<(&str, u32, i32, i64)> {
        let (limit, reset) = self.current_limit.as_ref().zip(self.duration_until_reset)?;
        Some((&limit.name, limit.count, limit.unit, reset.seconds))
    }
}

//! JSON over HTTP, to one address.

use std::net::SocketAddr;

use anyhow::ensure;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Client {
    address: SocketAddr,
    pool: legacy::Client<HttpConnector, Full<Bytes>>,
}

impl Client {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, pool: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> http::request::Builder {
        Request::builder().method(method).uri(format!("http://{}{path}", self.address))
    }

    pub(crate) async fn send(&self, request: Request<String>) -> anyhow::Result<Response<Value>> {
        let (head, body) = self.pool.request(request.map(Full::from)).await?.into_parts();
        Ok(Response::from_parts(head, serde_json::from_slice(&body.collect().await?.to_bytes())?))
    }

    /// A call that should succeed.
    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        json: Value,
    ) -> anyhow::Result<Value> {
        let response = self.send(self.request(method, path).body(json.to_string())?).await?;
        ensure!(response.status().is_success(), "{path}: {}", response.body());
        Ok(response.into_body())
    }
}

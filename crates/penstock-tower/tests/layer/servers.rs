//! The layer under real axum, hyper and tonic servers.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::thread;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use penstock::Limit;
use penstock_harness::http::Wire;
use penstock_harness::wait;
use penstock_tower::{Key, RateLimitLayer};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tonic::Code;
use tonic::transport::{Channel, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, service_fn};

/// Runs a server until the runtime is dropped.
fn serve<F>(server: impl FnOnce(TcpListener) -> F) -> (Runtime, SocketAddr)
where
    F: Future<Output: Send> + Send + 'static,
{
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(server(listener));
    (runtime, address)
}

fn serve_axum(app: Router) -> (Runtime, SocketAddr) {
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    serve(|listener| axum::serve(listener, service).into_future())
}

#[test]
fn clones_for_each_connection_and_route_share_one_count() {
    let in_code = RateLimitLayer::new("5/h", Key::global()).unwrap();
    for layer in [in_code, crate::support::rules("{ name: all, limit: 5/min }")] {
        let routes = Router::new().route("/0", get(async || "")).route("/1", get(async || ""));
        let (_server, address) = serve_axum(routes.layer(layer));
        let call =
            |n| thread::spawn(move || Wire::connect(address).get(&format!("/{}", n % 2)).status());
        let clients: Vec<_> = (0..100).map(call).collect();
        let mut statuses: Vec<_> =
            clients.into_iter().map(|client| client.join().unwrap()).collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [&[200; 5][..], &[429; 95]].concat());
    }
}

#[test]
fn a_client_that_hangs_up_in_mid_stream_frees_its_slot() {
    let first = || stream::iter([Ok::<_, Infallible>(Bytes::from("first"))]);
    let endless = get(async move || Body::from_stream(first().chain(stream::pending())));
    let layer = RateLimitLayer::new(Limit::concurrency(1), Key::ip()).unwrap();
    let routes = Router::new().route("/stream", endless).route("/", get(async || ""));
    let (_server, address) = serve_axum(routes.layer(layer));

    let mut streaming = Wire::connect(address);
    streaming.send("GET /stream HTTP/1.1\r\nhost: localhost\r\n\r\n");
    assert_eq!(streaming.head().unwrap().status(), 200);
    assert_eq!(Wire::connect(address).get("/").status(), 429);
    drop(streaming);
    wait::until("the slot is free", || Wire::connect(address).get("/").status() == 200);
}

#[test]
fn hyper_is_told_the_peer_for_each_connection() {
    let layer = RateLimitLayer::new("1/h", Key::ip()).unwrap();
    let (_server, address) = serve(async move |listener| {
        while let Ok((stream, peer)) = listener.accept().await {
            let hello =
                service_fn(|_| async { Ok::<_, Infallible>(Response::new("hi".to_owned())) });
            let service = TowerToHyperService::new(layer.layer(hello).with_peer(peer));
            let builder = hyper::server::conn::http1::Builder::new();
            tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
        }
    });
    let allowed = Wire::connect(address).get("/");
    assert_eq!((allowed.text(), allowed.header("content-length")), ("hi", Some("2")));
    assert_eq!(Wire::connect(address).get("/").json()["currentLimit"], "1/h");
}

#[test]
fn tonic_clients_get_resource_exhausted() {
    let layer = |limit| RateLimitLayer::new(limit, Key::ip()).unwrap();
    for (on_server, on_service) in [("1/h", "9/h"), ("9/h", "1/h")] {
        let (runtime, address) = serve(async move |listener| {
            let (_reporter, health) = tonic_health::server::health_reporter();
            let mut server = Server::builder().layer(layer(on_server));
            let routes = server.add_service(layer(on_service).layer(health));
            routes.serve_with_incoming(tonic::transport::server::TcpIncoming::from(listener)).await
        });
        runtime.block_on(async {
            let channel = Channel::from_shared(format!("http://{address}")).unwrap();
            let mut client = HealthClient::new(channel.connect().await.unwrap());
            let allowed = client.check(HealthCheckRequest::default()).await.unwrap();
            assert_eq!(allowed.metadata().get("x-ratelimit-remaining").unwrap(), "0");

            let mut call = tonic::Request::new(HealthCheckRequest::default());
            call.metadata_mut().insert("accept-language", "zh".parse().unwrap());
            let status = client.check(call).await.unwrap_err();
            assert_eq!(
                (status.code(), status.message()),
                (Code::ResourceExhausted, "您的操作过于频繁，请稍后再试")
            );
            assert!(status.metadata().contains_key("retry-after"));
        });
    }
}

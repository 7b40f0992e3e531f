use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use penstock_harness::process::Signal;
use penstock_harness::wait;
use prost::Message;
use prost_types::FileDescriptorProto;
use tonic::Code;
use tonic::body::Body;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus::{NotServing, Serving};
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tower_service::Service;

use super::client::{Channel, Descriptor, METHOD, OK, Request, framed, of, request};
use crate::support::{AMPLE, Running, Setup};

const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";

fn serve(settings: &str) -> Running {
    Setup::new(&format!("{settings}\n{AMPLE}")).listen("grpc").start()
}

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.into() }
}

#[tokio::test]
async fn the_token_guards_all_but_health() {
    let server = serve("api_token: a-long-token");
    let mut envoy = Channel::connect(&server).await;
    for token in [None, Some("wrong")] {
        envoy.token = token;
        let refusal = envoy.send(request([of("user=a")])).await.unwrap_err();
        assert_eq!(refusal.code(), Code::Unauthenticated);
    }
    let mut health = HealthClient::new(envoy.clone());
    for service in ["", "ratelimit", SERVICE] {
        assert_eq!(health.check(about(service)).await.unwrap().get_ref().status(), Serving);
    }
    assert_eq!(health.check(about("other")).await.unwrap_err().code(), Code::NotFound);

    envoy.token = Some("a-long-token");
    assert_eq!(envoy.ask([of("user=a")]).await.overall_code, OK);
}

#[tokio::test]
async fn reflection_describes_the_services() {
    let server = serve("");
    let queries = [
        MessageRequest::ListServices(String::new()),
        MessageRequest::FileContainingSymbol(format!("{SERVICE}.ShouldRateLimit")),
        MessageRequest::FileByFilename("health.proto".into()),
        MessageRequest::FileContainingSymbol("envoy.service.ratelimit.v3.Nothing".into()),
    ]
    .map(|query| ServerReflectionRequest { host: String::new(), message_request: Some(query) });
    let mut client = ServerReflectionClient::new(Channel::connect(&server).await);
    let answers = client.server_reflection_info(stream::iter(queries)).await;
    let (mut answers, mut names) = (answers.unwrap().into_inner(), Vec::<Vec<_>>::new());
    while let Some(answer) = answers.message().await.unwrap() {
        names.push(match answer.message_response.unwrap() {
            MessageResponse::ListServicesResponse(list) => {
                list.service.into_iter().map(|service| service.name).collect()
            }
            MessageResponse::FileDescriptorResponse(found) => (found.file_descriptor_proto.iter())
                .map(|file| FileDescriptorProto::decode(&**file).unwrap().name.unwrap())
                .collect(),
            MessageResponse::ErrorResponse(error) => vec![error.error_message],
            other => panic!("{other:?}"),
        });
    }
    let files =
        ["ratelimit.proto", "google/protobuf/duration.proto", "google/protobuf/wrappers.proto"];
    let services = [SERVICE, "grpc.health.v1.Health"];
    assert_eq!(names, [&services[..], &files, &["health.proto"], &["not found"]]);
}

#[tokio::test]
async fn a_bad_request_is_an_error_that_says_why() {
    let server = serve("");
    let envoy = Channel::connect(&server).await;
    for (bad, why) in [
        (Request { domain: String::new(), ..request([of("a=b")]) }, "`domain`"),
        (request([]), "`descriptors`"),
        (request(vec![Descriptor::default(); 257]), "at most 256 descriptors"),
        (request([(); 2].map(|()| of(&["="; 2049].join(",")))), "4096 entries"),
        (request([of("a=b").limit(1, 99)]), "`limit.unit`"),
        (request([of("a=b,penstock.charge=later")]), "`penstock.charge`"),
    ] {
        let status = envoy.send(bad).await.unwrap_err();
        assert!(
            status.code() == Code::InvalidArgument && status.message().contains(why),
            "{status}"
        );
    }
}

/// An error lets the request through Envoy, so a long header must not cause one.
#[tokio::test]
async fn the_longest_headers_are_counted() {
    let server =
        Setup::new("rules: [{ name: r, key: user, limit: 20/min }]").listen("grpc").start();
    let envoy = Channel::connect(&server).await;
    for left in (0..20).rev() {
        let long = [(); 16].map(|()| of(&format!("user={}", "x".repeat(60_000))));
        assert_eq!(envoy.ask(long).await.left()[0], (OK, left));
    }
}

/// Envoy and Go send a piece of each call in turn, so the window can fill with no message whole.
#[tokio::test]
async fn many_of_the_largest_messages_sent_side_by_side_are_all_answered() {
    let server = serve("");
    let envoy = Channel::connect(&server).await;
    assert_eq!(envoy.ask([of("user=a")]).await.overall_code, OK);
    let large = request([of(&format!("user={}", "x".repeat(1_048_000)))]);
    let message = Bytes::from(framed(&large.encode_to_vec()));
    let calls = (0..100).map(async |_| {
        let pieces = message.chunks(16 << 10).map(|piece| message.slice_ref(piece));
        let frames: Vec<_> = pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece))).collect();
        let paced = stream::iter(frames).then(|frame| tokio::task::yield_now().map(|()| frame));
        let request = http::Request::post(METHOD).body(Body::new(StreamBody::new(paced)));
        let response = envoy.clone().call(request.unwrap()).await.unwrap();
        assert_eq!(response.collect().await.unwrap().trailers().unwrap()["grpc-status"], "0");
    });
    tokio::time::timeout(wait::PATIENCE, join_all(calls)).await.unwrap();
}

#[tokio::test]
async fn messages_far_past_the_limit_each_get_a_status() {
    let server = serve("");
    let envoy = Channel::connect(&server).await;
    let huge = request([of(&format!("user={}", "x".repeat(10 << 20)))]);
    for outcome in join_all((0..8).map(|_| envoy.send(huge.clone()))).await {
        let status = outcome.unwrap_err();
        assert_eq!(status.code(), Code::ResourceExhausted, "{status}");
        assert_eq!(status.message(), "a message may have at most 1 MiB");
    }
    assert_eq!(envoy.ask([of("user=a")]).await.overall_code, OK);
}

/// curl loses a status that comes while it is still sending.
#[tokio::test]
async fn a_message_past_the_limit_gets_its_status_only_after_a_chance_to_end() {
    let server = serve("");
    let mut envoy = Channel::connect(&server).await;
    let (mut unfinished, body) = http_body_util::Channel::<Bytes>::new(1);
    unfinished.send_data(Bytes::from_static(b"\0\0\xa0\0\0")).await.unwrap();
    let (request, start) = (http::Request::post(METHOD).body(Body::new(body)), Instant::now());
    assert_eq!(envoy.call(request.unwrap()).await.unwrap().headers()["grpc-status"], "8");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_bad_frame_fails_its_call_and_spares_the_connection() {
    let server = serve("");
    let mut envoy = Channel::connect(&server).await;
    for (path, body, code) in [
        (METHOD, &b"\0\xff\xff\xff\xff"[..], Code::ResourceExhausted),
        (METHOD, b"\x01\0\0\0\0", Code::Unimplemented),
        (METHOD, b"\0\0\0\0\x09short", Code::Internal),
        (METHOD, b"\0\0\0\0\x06\x12\xff\xff\xff\xff\x07", Code::Internal),
        (METHOD, &[0; 10], Code::Internal),
        (METHOD, b"", Code::Internal),
        ("/other.Service/Method", &[0; 5], Code::Unimplemented),
    ] {
        let body = Body::new(Full::new(Bytes::from_static(body)));
        let response = envoy.call(http::Request::post(path).body(body).unwrap()).await.unwrap();
        assert_eq!(Code::from_bytes(response.headers()["grpc-status"].as_bytes()), code);
    }
    assert_eq!(envoy.ask([of("user=a")]).await.overall_code, OK);
}

#[tokio::test]
async fn only_a_client_that_owes_something_is_timed_out() {
    let server = serve("timeouts: { client: 1s }");
    let mut envoy = Channel::connect(&server).await;
    let (_unfinished, body) = http_body_util::Channel::<Bytes>::new(1);
    let request = http::Request::post(METHOD).body(Body::new(body)).unwrap();
    let silent = Channel::connect(&server).await;
    assert_eq!(envoy.call(request).await.unwrap().headers()["grpc-status"], "4");

    let closed = async {
        while !silent.is_closed() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(wait::PATIENCE, closed).await.unwrap();
    assert_eq!(envoy.ask([of("user=a")]).await.overall_code, OK);
}

#[tokio::test]
async fn a_client_that_never_reads_is_no_longer_answered() {
    let server = serve("timeouts: { client: 1s }");
    let stream = tokio::net::TcpStream::connect(server.address("grpc")).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let uri = "http://localhost/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
    let head = http::Request::post(uri).body(()).unwrap();
    let (response, mut queries) = sender.send_request(head, false).unwrap();
    queries.send_data(b"\0\0\0\0\x11\x1a\x0fratelimit.proto".repeat(10_000).into(), true).unwrap();
    let mut answers = response.await.unwrap().into_body();

    tokio::time::sleep(Duration::from_secs(3)).await;
    let mut received = 0;
    while let Some(data) = answers.data().await {
        let length = data.unwrap().len();
        received += length;
        answers.flow_control().release_capacity(length).unwrap();
    }
    assert!(received < 1 << 20, "{received} bytes were kept for it");
    assert_eq!(answers.trailers().await.unwrap().unwrap()["grpc-status"], "4");
}

#[tokio::test]
async fn past_the_cap_a_client_is_sent_away() {
    let server = serve("max_connections: 1");
    let first = Channel::connect(&server).await;
    assert_eq!(first.ask([of("user=a")]).await.overall_code, OK);
    let stream = tokio::net::TcpStream::connect(server.address("grpc")).await.unwrap();
    let (_sender, connection) = h2::client::handshake(stream).await.unwrap();
    let error = connection.await.unwrap_err();
    assert!(error.is_go_away() && error.to_string().contains("too many connections"), "{error}");
}

#[tokio::test]
async fn the_drain_tells_watchers_and_finishes_a_begun_call() {
    let setup = Setup::new(AMPLE).listen("grpc");
    let mut process = setup.spawn();
    let mut envoy = Channel::connect(&setup).await;
    let (mut rest, body) = http_body_util::Channel::<Bytes>::new(1);
    let begun = envoy.call(http::Request::post(METHOD).body(Body::new(body)).unwrap());
    let mut watch = HealthClient::new(envoy.clone()).watch(about("")).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), Serving);

    process.signal(Signal::TERM);
    assert_eq!(watch.message().await.unwrap().unwrap().status(), NotServing);
    assert_eq!(watch.message().await.unwrap_err().code(), Code::Unavailable);
    // So short a length is the last byte of the prefix too.
    let message = request([of("user=a")]).encode_length_delimited_to_vec();
    rest.send_data([&[0; 4], &*message].concat().into()).await.unwrap();
    drop(rest);
    assert_eq!(begun.await.unwrap().headers().get("grpc-status"), None);
    assert!(tokio::task::spawn_blocking(move || process.wait()).await.unwrap().success());
}

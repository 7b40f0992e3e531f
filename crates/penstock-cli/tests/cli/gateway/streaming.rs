//! Bodies flow as they come, in both directions.

use std::thread::sleep;
use std::time::Duration;

use penstock_harness::http::{Origin, Wire};

use super::{CHUNKED, begin, open_gateway};

#[test]
fn each_chunk_crosses_before_the_next_is_sent() {
    let origin = Origin::raw(|stream| {
        let mut wire = Wire::over(stream);
        wire.head().map(|_| wire.send(CHUNKED));
        while let Some(chunk) = wire.chunk() {
            wire.send_chunk(str::from_utf8(&chunk).unwrap());
        }
    });
    let server = open_gateway(&origin, "");
    let mut client = server.connect("gateway");
    client.send("POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n");
    assert_eq!(client.head().unwrap().status(), 200);
    for word in ["one", "two", ""] {
        client.send_chunk(word);
        assert_eq!(client.chunk().unwrap(), word.as_bytes());
    }
}

#[test]
fn large_bodies_arrive_whole_on_a_connection_that_is_then_reused() {
    let origin = Origin::answering(|request, wire| wire.respond(200, &request.body));
    let server = open_gateway(&origin, "");
    let body: Vec<u8> = (0..8_000_000_u32).map(|n| (n % 251) as u8).collect();
    let mut client = server.connect("gateway");
    assert!(client.request("PUT", "/", &[], &body).body == body);
    assert_eq!((client.get("/").status(), origin.connections()), (200, 1));
}

#[test]
fn responses_without_a_body_do_not_upset_the_next() {
    let origin = Origin::answering(|request, wire| {
        wire.send(match request.target() {
            "/head" => "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\n",
            "/empty" => "HTTP/1.1 204 No Content\r\n\r\n",
            _ => "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        });
    });
    let server = open_gateway(&origin, "");
    let mut client = server.connect("gateway");
    assert_eq!(client.request("HEAD", "/head", &[], "").header("content-length"), Some("5"));
    assert_eq!(client.get("/").text(), "ok");
    assert_eq!(client.get("/empty").status(), 204);
    assert_eq!((client.get("/").text(), origin.connections()), ("ok", 1));
}

#[test]
fn expect_100_is_answered_once_the_request_is_admitted() {
    let origin = Origin::ok();
    let server = open_gateway(&origin, "");
    let mut client = server.connect("gateway");
    client.send("POST / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n");
    assert_eq!(client.head().unwrap().status(), 100);
    client.send("hi");
    assert_eq!((client.receive().unwrap().status(), origin.requests()[0].text()), (200, "hi"));
}

#[test]
fn a_response_cut_short_never_looks_whole() {
    let origin = Origin::raw(|stream| {
        let mut wire = Wire::over(stream);
        wire.head().map(|_| wire.send(CHUNKED) && wire.send_chunk("half"));
    });
    let server = open_gateway(&origin, "");
    let mut client = server.connect("gateway");
    client.send("GET / HTTP/1.1\r\nhost: a\r\n\r\n");
    assert!(client.receive().is_none());
}

#[test]
fn an_event_stream_may_be_silent_where_another_body_may_not() {
    let origin = Origin::answering(|request, wire| {
        let kind = request.target().trim_start_matches('/');
        wire.send(CHUNKED.replace("OK", &format!("OK\r\ncontent-type: {kind}")));
        wire.send_chunk("data: 1\n\n");
        if kind == "text/event-stream" {
            sleep(Duration::from_millis(1500));
            wire.send_chunk("data: 2\n\n");
        }
    });
    let server = open_gateway(&origin, "timeouts: { upstream: 500ms, client: 500ms }");
    let chunks = |kind| {
        let (mut client, _) = begin(&server, kind);
        [(); 2].map(|()| client.chunk().map(|chunk| String::from_utf8(chunk).unwrap()))
    };
    assert_eq!(
        chunks("/text/event-stream"),
        ["data: 1\n\n", "data: 2\n\n"].map(|e| Some(e.into()))
    );
    assert_eq!(chunks("/text/plain"), [Some("data: 1\n\n".into()), None]);
}

#[test]
fn a_pause_in_an_upload_is_not_held_against_the_upstream() {
    let origin = Origin::ok();
    let server = open_gateway(&origin, "timeouts: { upstream: 500ms }");
    let mut client = server.connect("gateway");
    client.send("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nh");
    sleep(Duration::from_millis(1200));
    client.send("i");
    assert_eq!(client.receive().unwrap().status(), 200);
}

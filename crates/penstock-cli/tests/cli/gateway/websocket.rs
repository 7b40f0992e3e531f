//! WebSocket upgrades, between a real client and a real server.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use penstock_harness::http::Origin;
use penstock_harness::wait;
use tungstenite::Message;

use super::open_gateway;
use crate::support::Setup;
use crate::support::certificates::Authority;

fn echoing() -> Origin {
    Origin::raw(|stream| {
        let Ok(mut socket) = tungstenite::accept(stream) else { return };
        socket.send("hello".into()).unwrap();
        while let Ok(message) = socket.read() {
            let _ = socket.send(message);
        }
    })
}

fn stream_to(server: &Setup) -> TcpStream {
    let stream = TcpStream::connect(server.address("gateway")).unwrap();
    stream.set_read_timeout(Some(wait::PATIENCE)).unwrap();
    stream
}

#[test]
fn messages_cross_both_ways_under_tls_and_silence_is_allowed() {
    let (origin, authority) = (echoing(), Authority::new());
    let timeouts = "timeouts: { client: 1s, upstream: 1s }";
    let server = open_gateway(&origin, &format!("{timeouts}\n{}", authority.tls_setting()));
    let stream = authority.connect(stream_to(&server));
    let (mut socket, response) = tungstenite::client("ws://localhost/chat", stream).unwrap();
    assert!(response.headers().contains_key("ratelimit"));
    assert_eq!(socket.read().unwrap(), Message::from("hello"));

    sleep(Duration::from_millis(1500));
    for message in [Message::from("你好"), Message::from(vec![7; 1 << 20])] {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    }
}

#[test]
fn a_socket_holds_its_concurrency_slot_until_it_closes() {
    let origin = echoing();
    let server = Setup::gateway(&origin, "rules: [{ name: sockets, concurrency: 1 }]").start();
    let open = || tungstenite::client("ws://localhost/", stream_to(&server)).ok();
    let (mut first, _) = open().unwrap();
    first.read().unwrap();
    assert_eq!(server.connect("gateway").get("/").status(), 429);
    drop(first);
    wait::until("the slot is free", || open().is_some());
}

#[test]
fn a_declined_upgrade_leaves_an_ordinary_connection() {
    let origin = Origin::ok();
    let server = Setup::gateway(&origin, "rules: [{ name: all, limit: 1/min }]").start();
    let mut client = server.connect("gateway");
    let upgrade = [("connection", "upgrade"), ("upgrade", "websocket")];
    assert_eq!(client.request("GET", "/", &upgrade, "").text(), "ok");
    assert_eq!(client.get("/").status(), 429);
}

#[test]
fn no_other_protocol_gets_a_tunnel_past_the_rules() {
    let origin = Origin::answering(|_, wire| {
        wire.send("HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n");
    });
    let server = open_gateway(&origin, "");
    let upgrade = [("connection", "upgrade"), ("upgrade", "h2c")];
    assert_eq!(server.connect("gateway").request("GET", "/", &upgrade, "").status(), 502);
}

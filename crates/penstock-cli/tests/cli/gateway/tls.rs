//! TLS on either side.

use std::net::TcpStream;

use penstock_harness::http::{Message, Origin, Wire};
use penstock_harness::process::Process;
use penstock_harness::wait;
use rustls::{ServerConnection, StreamOwned};

use super::open_gateway;
use crate::support::certificates::Authority;
use crate::support::{AMPLE, Setup};

/// An origin that speaks HTTP/1.1 under TLS, and declines any other protocol.
pub(super) fn https_origin(
    authority: &Authority,
    answer: impl Fn(&Message, &mut Wire<StreamOwned<ServerConnection, TcpStream>>)
    + Send
    + Sync
    + 'static,
) -> Origin {
    let config = authority.server("http/1.1");
    Origin::raw(move |stream| {
        let connection = ServerConnection::new(config.clone()).unwrap();
        let mut wire = Wire::over(StreamOwned::new(connection, stream));
        while let Some(request) = wire.receive() {
            answer(&request, &mut wire);
        }
    })
}

#[test]
fn clients_are_served_over_tls_and_a_renewal_needs_no_restart() {
    let (origin, authority) = (Origin::ok(), Authority::new());
    let server = open_gateway(&origin, &authority.tls_setting());
    let connect = || authority.connect(TcpStream::connect(server.address("gateway")).unwrap());
    assert_eq!(Wire::over(connect()).get("/").text(), "ok");
    assert_eq!(origin.requests()[0].header("x-forwarded-proto"), Some("https"));

    let mut stream = connect();
    stream.conn.complete_io(&mut stream.sock).unwrap();
    let key_exchange = stream.conn.negotiated_key_exchange_group().unwrap();
    assert_eq!(key_exchange.name(), rustls::NamedGroup::X25519MLKEM768);

    let renewed = authority.issue();
    wait::until("it is served", || connect().conn.peer_certificates().unwrap()[0] == renewed);
}

#[test]
fn a_handshake_that_stalls_is_closed() {
    let (origin, authority) = (Origin::ok(), Authority::new());
    let settings = format!("timeouts: {{ client: 200ms }}\n{}", authority.tls_setting());
    let server = open_gateway(&origin, &settings);
    let mut client = server.connect("gateway");
    client.send(b"\x16\x03\x01");
    assert!(client.until_closed().is_empty());
}

#[test]
fn an_https_upstream_must_prove_its_name() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let origin = https_origin(&authority, |request, wire| {
        wire.respond(200, request.header("host").unwrap());
    });
    let port = origin.address.port();
    let through = |host, trusted: &Authority| {
        let ca = trusted.path("ca.pem");
        let rules = format!("upstream: https://{host}:{port}\nupstream_ca: {ca:?}\n{AMPLE}");
        Setup::new(&rules).listen("gateway").start().connect("gateway").get("/")
    };
    assert_eq!(through("localhost", &authority).text(), format!("localhost:{port}"));
    assert_eq!(through("localhost", &stranger).status(), 502);
    assert_eq!(through("127.0.0.1", &authority).status(), 502);
}

#[test]
fn a_wrong_certificate_or_key_stops_the_start_and_is_named() {
    let (origin, ours, other) = (Origin::ok(), Authority::new(), Authority::new());
    for (cert, key, says) in [
        (ours.path("absent.pem"), ours.path("key.pem"), "`tls.cert`: cannot read"),
        (ours.path("key.pem"), ours.path("key.pem"), "no readable certificate"),
        (ours.path("cert.pem"), ours.path("cert.pem"), "no unencrypted private key"),
        (ours.path("cert.pem"), other.path("key.pem"), "does not suit the certificate"),
    ] {
        let rules = format!("tls: {{ cert: {cert:?}, key: {key:?} }}\n{AMPLE}");
        let setup = Setup::gateway(&origin, &rules);
        let mut server = Process::spawn(&mut setup.command());
        assert!(!server.wait().success());
        assert!(server.output().contains(says), "{}", server.output());
    }
}

#[test]
fn files_saved_with_a_byte_order_mark_and_crlf_serve_the_same() {
    let (origin, authority) = (Origin::ok(), Authority::new());
    for path in ["cert.pem", "key.pem"].map(|file| authority.path(file)) {
        let clean = std::fs::read_to_string(&path).unwrap();
        std::fs::write(path, format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap();
    }
    let server = open_gateway(&origin, &authority.tls_setting());
    let stream = TcpStream::connect(server.address("gateway")).unwrap();
    assert_eq!(Wire::over(authority.connect(stream)).get("/").text(), "ok");
}

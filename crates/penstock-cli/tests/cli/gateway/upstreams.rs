//! Pooling, failing and balancing.

use std::net::Shutdown;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use penstock_harness::http::{Origin, Wire};
use penstock_harness::load::{self, Load};
use penstock_harness::ports::free_address;
use penstock_harness::wait;

use super::open_gateway;
use crate::support::{AMPLE, Running, Setup};

fn balancing(urls: &[String]) -> Running {
    Setup::new(&format!("upstream: {urls:?}\nworkers: 1\n{AMPLE}")).listen("gateway").start()
}

/// Answers one request on each connection by quoting it, and closes on receiving the second.
fn closing_at_the_worst_moment() -> Origin {
    Origin::raw(|stream| {
        let mut wire = Wire::over(stream);
        if let Some(request) = wire.receive() {
            wire.respond(200, format!("{request:?}"));
            wire.receive();
        }
    })
}

#[test]
fn clients_share_upstream_connections() {
    let origin = Origin::ok();
    let server = open_gateway(&origin, "");
    let mut load = Load::connect(server.address("gateway"), 8, load::http);
    let report = load.run(2000, |_, out| out.extend(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"));
    assert_eq!(report.all(200), 2000);
    assert_eq!(server.connect("gateway").get("/").status(), 200);
    assert!(origin.connections() <= 8, "{} connections", origin.connections());
}

#[test]
fn an_idle_connection_that_the_upstream_closed_fails_no_request() {
    let (closed, was_closed) = mpsc::channel();
    let origin = Origin::answering(move |request, wire| {
        wire.respond(200, &request.body);
        sleep(Duration::from_millis(20));
        wire.stream().shutdown(Shutdown::Both).unwrap();
        closed.send(()).unwrap();
    });
    let server = open_gateway(&origin, "");
    let mut client = server.connect("gateway");
    for (method, body) in [("GET", ""), ("POST", "one"), ("POST", "two"), ("GET", "")] {
        let response = client.request(method, "/", &[], body);
        assert_eq!((response.status(), response.text()), (200, body));
        was_closed.recv().unwrap();
    }
    assert_eq!(origin.requests().len(), 4);
}

#[test]
fn a_close_that_crosses_a_get_is_retried_with_the_same_request() {
    let origin = closing_at_the_worst_moment();
    let server = open_gateway(&origin, "");
    let mut client = server.connect("gateway");
    let headers = [("x-twice", "1"), ("x-empty", ""), ("x-twice", "二")];
    let [first, second, third] =
        [(); 3].map(|()| client.request("DELETE", "/a%0a?b=c", &headers, "").text().to_owned());
    assert!(first.contains("DELETE /a%0a?b=c") && first.contains('二'), "{first}");
    assert_eq!([&second, &third], [&first; 2]);
}

#[test]
fn a_post_avoids_a_connection_that_might_be_about_to_close() {
    let origin = closing_at_the_worst_moment();
    let server = open_gateway(&origin, "");
    let mut client = server.connect("gateway");
    assert_eq!(client.get("/").status(), 200);
    sleep(Duration::from_secs(1));
    assert_eq!(client.post("/", "{}").status(), 200);
}

#[test]
fn a_post_that_may_have_been_acted_on_is_never_sent_twice() {
    let origin = Origin::answering(|request, wire| match request.target() {
        "/pay" => wire.stream().shutdown(Shutdown::Both).unwrap(),
        _ => wire.respond(200, ""),
    });
    let server = balancing(&[origin.url(), origin.url()]);
    let mut client = server.connect("gateway");
    for body in ["", "{}"] {
        assert_eq!([(); 2].map(|()| client.get("/").status()), [200; 2]);
        assert_eq!(client.post("/pay", body).status(), 502);
    }
    assert_eq!(origin.requests().iter().filter(|request| request.target() == "/pay").count(), 2);
}

#[test]
fn an_absent_upstream_is_502_until_the_moment_it_is_back() {
    let address = free_address();
    let server = balancing(&[format!("http://{address}")]);
    let mut client = server.connect("gateway");
    let failure = client.get("/");
    assert_eq!((failure.status(), &failure.json()["code"]), (502, &502.into()));
    assert!(!failure.text().contains(&address.port().to_string()));

    let _origin = Origin::answering_at(address, |_, wire| wire.respond(200, ""));
    assert_eq!(client.get("/").status(), 200);
}

#[test]
fn an_answer_that_is_not_http_is_502() {
    let origin = Origin::answering(|_, wire| _ = wire.send("-ERR unknown command\r\n"));
    assert_eq!(open_gateway(&origin, "").connect("gateway").get("/").status(), 502);
    assert_eq!(origin.requests().len(), 1);
}

#[test]
fn a_silent_upstream_is_504_but_not_early() {
    let origin = Origin::answering(|_, _| {});
    let server = open_gateway(&origin, "timeouts: { upstream: 300ms }");
    let start = Instant::now();
    assert_eq!(server.connect("gateway").get("/").status(), 504);
    assert!(start.elapsed() >= Duration::from_millis(300));
}

#[test]
fn several_upstreams_take_turns_and_a_dead_one_is_skipped_until_it_returns() {
    let (first, second, dead) = (Origin::ok(), Origin::ok(), free_address());
    let server = balancing(&[format!("http://{dead}"), first.url(), second.url()]);
    let mut client = server.connect("gateway");
    assert_eq!([(); 21].map(|()| client.post("/", "{}").status()), [200; 21]);
    assert_eq!([first.requests().len(), second.requests().len()], [11, 10]);
    assert!(first.requests().iter().all(|request| request.text() == "{}"));

    let _revived = Origin::answering_at(dead, |_, wire| wire.respond(200, "revived"));
    wait::until("it has a turn again", || client.get("/").text() == "revived");
}

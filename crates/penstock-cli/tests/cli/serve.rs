//! `penstock serve` as a process: starting, refusing to start, and stopping.

use std::net::{TcpListener, TcpStream};
use std::sync::{Mutex, mpsc};

use penstock_harness::http::{Origin, Wire};
use penstock_harness::ports::free_address;
use penstock_harness::process::{Process, Signal};
use penstock_harness::wait;

use crate::support::{AMPLE, Setup, penstock};

fn failure_of(command: &mut std::process::Command) -> String {
    let mut process = Process::spawn(command);
    assert!(!process.wait().success());
    process.output()
}

#[test]
fn a_limit_and_an_upstream_are_enough() {
    let (origin, address) = (Origin::ok(), free_address());
    let mut command = penstock();
    command.args(["serve", "--limit", "2/h", "--upstream", &origin.url()]);
    let folder = tempfile::tempdir().unwrap();
    command.args(["--listen", &address.port().to_string()]).current_dir(&folder);
    let _server = Process::serving(&mut command, address);

    let mut client = Wire::connect(address);
    assert_eq!([(); 3].map(|()| client.get("/").status()), [200, 200, 429]);
    assert_eq!(origin.requests().len(), 2);
}

#[test]
fn wrong_arguments_say_what_is_wrong() {
    for (arguments, says) in [
        ("serve", "<RULES>"),
        ("serve --limit 10/s", "--upstream"),
        ("serve --limit 10/fortnight --upstream http://127.0.0.1:1", "fortnight"),
        ("serve --limit 10/s --upstream ftp://127.0.0.1:1", "these options: expected a URL"),
        ("serve --limit 10/s --upstream http://127.0.0.1:1 --listen 1", "to itself"),
        ("serve rules.yaml --limit 10/s", "cannot be used with"),
        ("serve no-such-rules.yaml", "no-such-rules.yaml"),
    ] {
        let output = failure_of(penstock().args(arguments.split(' ')));
        assert!(output.contains(says), "{arguments}: {output}");
    }
}

#[test]
fn an_open_port_off_loopback_needs_its_token() {
    let folder = tempfile::tempdir().unwrap();
    for (listener, token) in [("api", "api_token"), ("admin", "admin_token")] {
        let listen = format!("listen: {{ {listener}: '0.0.0.0:{}' }}", free_address().port());
        std::fs::write(folder.path().join("rules.yaml"), format!("{listen}\n{AMPLE}")).unwrap();
        let output = failure_of(penstock().args(["serve", "rules.yaml"]).current_dir(&folder));
        assert!(output.contains(token), "{output}");
    }
}

#[test]
fn a_port_in_use_is_named() {
    let setup = Setup::new(AMPLE);
    let _squatter = TcpListener::bind(setup.address("api")).unwrap();
    let output = failure_of(&mut setup.command());
    assert!(output.contains(&format!("{} (`listen.api`", setup.address("api"))), "{output}");
}

#[test]
fn workers_sets_the_threads_and_they_share_one_count() {
    let setup = Setup::new("workers: 3\nrules: [{ name: all, limit: 4/h }]");
    let server = setup.spawn();
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.id())).unwrap();
    let names = threads.map(|each| std::fs::read_to_string(each.unwrap().path().join("comm")));
    assert_eq!(names.flatten().filter(|name| name.starts_with("worker-")).count(), 3);

    let mut clients = [(); 6].map(|()| setup.connect("api"));
    let statuses = clients.each_mut().map(|c| c.post("/v1/check", r#"{"attributes":{}}"#).status());
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429]);
}

/// An origin that answers `/slow` only when told to.
fn stalling_origin() -> (Origin, mpsc::Sender<()>) {
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let origin = Origin::answering(move |request, wire| {
        if request.target() == "/slow" {
            let _ = released.lock().unwrap().recv();
        }
        wire.respond(200, "done");
    });
    (origin, release)
}

fn stalled_client(setup: &Setup, origin: &Origin) -> Wire {
    let mut client = setup.connect("gateway");
    client.send("GET /slow HTTP/1.1\r\nhost: a\r\n\r\n");
    wait::until("it arrives", || origin.requests().iter().any(|each| each.target() == "/slow"));
    client
}

#[test]
fn sigterm_finishes_what_is_under_way_and_takes_no_more() {
    let (origin, release) = stalling_origin();
    let setup = Setup::gateway(&origin, AMPLE);
    let mut server = setup.spawn();
    let mut idle = setup.connect("gateway");
    assert_eq!(idle.get("/").status(), 200);
    let mut busy = stalled_client(&setup, &origin);

    server.signal(Signal::TERM);
    assert!(idle.until_closed().is_empty());
    wait::until("the port closes", || TcpStream::connect(setup.address("gateway")).is_err());
    assert!(!server.has_exited());

    release.send(()).unwrap();
    assert_eq!(busy.receive().unwrap().text(), "done");
    assert!(busy.until_closed().is_empty());
    assert!(server.wait().success());
}

#[test]
fn sigterm_still_releases_queued_requests() {
    let origin = Origin::ok();
    let setup = Setup::gateway(&origin, "rules: [{ name: pace, limit: 1/2s, queue: 1 }]");
    let mut server = setup.spawn();
    let mut client = setup.connect("gateway");
    assert_eq!(client.get("/").status(), 200);
    client.send("GET /queued HTTP/1.1\r\nhost: a\r\n\r\n");
    let mut api = setup.connect("api");
    wait::until("it is queued", || {
        api.post("/v1/peek", r#"{"attributes":{}}"#).status() == 429 || origin.requests().len() == 2
    });

    server.signal(Signal::TERM);
    assert_eq!(client.receive().unwrap().status(), 200);
    assert!(server.wait().success());
}

#[test]
fn the_drain_ends_at_its_time_out() {
    let (origin, _release) = stalling_origin();
    let setup = Setup::gateway(&origin, &format!("timeouts: {{ drain: 200ms }}\n{AMPLE}"));
    let mut server = setup.spawn();
    let mut client = stalled_client(&setup, &origin);
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    assert!(client.until_closed().is_empty());
    assert!(server.output().contains("timeouts.drain"));
}

#[test]
fn a_second_signal_cuts_the_drain_short() {
    let (origin, _release) = stalling_origin();
    let setup = Setup::gateway(&origin, &format!("timeouts: {{ drain: 1h }}\n{AMPLE}"));
    let mut server = setup.spawn();
    let _client = stalled_client(&setup, &origin);
    server.signal(Signal::INT);
    wait::until("it drains", || server.output().contains("stopping"));
    server.signal(Signal::INT);
    assert!(server.wait().success());
}

//! The embedded store under a real server: restarts, crashes and a disk that fills.

use std::process::Command;
use std::time::{Duration, Instant};

use penstock_harness::http::Wire;
use penstock_harness::process::{Process, Signal};
use penstock_harness::wait;
use serde_json::json;

use crate::support::Setup;

const QUOTA: u64 = 1_000_000;
const RULES: &str = "rules: [{ name: plan, key: user, limit: 1000000/1000day }]";

/// Asks at `path`, and returns what `user` has used.
fn used(api: &mut Wire, path: &str, user: &str) -> u64 {
    let answer = api.post(path, json!({ "attributes": { "user": user } })).json();
    QUOTA - answer["remaining"].as_u64().unwrap()
}

fn stop(mut process: Process) {
    process.signal(Signal::TERM);
    assert!(process.wait().success(), "{}", process.output());
}

#[test]
fn a_clean_restart_keeps_all_usage() {
    let setup = Setup::new(RULES);
    for round in 1..=3 {
        let process = setup.spawn();
        assert_eq!(used(&mut setup.connect("api"), "/v1/check", "a-secret-key"), round);
        stop(process);
    }
    let file = std::fs::read(setup.folder.path().join("penstock-data/penstock.redb")).unwrap();
    assert!(!file.windows(12).any(|bytes| bytes == b"a-secret-key"));
}

#[test]
fn with_no_data_dir_nothing_is_written() {
    let setup = Setup::new(&format!("store: {{ data_dir: none }}\n{RULES}"));
    for _ in 0..2 {
        let process = setup.spawn();
        assert_eq!(used(&mut setup.connect("api"), "/v1/check", "a"), 1);
        stop(process);
    }
    assert_eq!(setup.folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_second_server_on_the_folder_says_so() {
    let setup = Setup::new(RULES);
    let _first = setup.spawn();
    let mut second = Process::spawn(&mut setup.command());
    assert!(!second.wait().success());
    assert!(second.output().contains("penstock-data is in use by another Penstock"));
    assert_eq!(used(&mut setup.connect("api"), "/v1/check", "a"), 1);
}

/// A save waits for the disk, which on a loaded machine may take any time. So each round sees one
/// save through before it is killed, and the benchmark measures the loss in seconds.
#[test]
fn killed_fifty_times_it_always_starts_and_keeps_what_was_saved() {
    let lane = |seed| {
        let (setup, mut random) = (Setup::new(RULES), fastrand::Rng::with_seed(seed));
        let file = setup.folder.path().join("penstock-data/penstock.redb");
        let written_at = || file.metadata().unwrap().modified().unwrap();
        let (mut saved, mut sent) = (0, 0);
        for _ in 0..10 {
            // A kill while it creates, checks or repairs the file.
            let starting = Process::spawn(&mut setup.command());
            std::thread::sleep(Duration::from_millis(random.u64(0..60)));
            drop(starting);

            let _killed_when_dropped = setup.spawn();
            let mut api = setup.connect("api");
            let kept = used(&mut api, "/v1/peek", "a");
            assert!((saved..=sent).contains(&kept), "{kept} is outside {saved}..={sent}");

            // Saves are half a second apart, so one that begins later means that the first is done.
            saved = used(&mut api, "/v1/check", "a");
            let mut charge = || sent = used(&mut api, "/v1/check", "a");
            for _ in 0..2 {
                let before = written_at();
                wait::until("it saves", || {
                    charge();
                    written_at() != before
                });
                wait::until("the save ends", || {
                    written_at().elapsed().is_ok_and(|quiet| quiet > Duration::from_millis(300))
                });
            }
            let kill_at = Instant::now() + Duration::from_millis(random.u64(0..600));
            wait::until("it is time", || {
                charge();
                Instant::now() >= kill_at
            });
        }
    };
    std::thread::scope(|scope| (0..5).for_each(|seed| _ = scope.spawn(move || lane(seed))));
}

/// A cap on the size of files stands in for a full disk, once its signal is ignored.
fn spawn_in_shell(setup: &Setup, first: &str) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{first} trap '' XFSZ; exec \"$0\" \"$@\"")]);
    command.arg(setup.command().get_program()).args(setup.command().get_args());
    Process::serving(command.current_dir(&setup.folder), setup.address("admin"))
}

#[test]
fn a_full_disk_is_reported_and_saving_resumes_when_there_is_room() {
    let setup = Setup::new(RULES);
    let process = spawn_in_shell(&setup, "");
    let cap_files = |bytes: u64| {
        let limits = Some((bytes, rlimit::INFINITY));
        rlimit::prlimit(process.id() as _, rlimit::Resource::FSIZE, limits, None).unwrap();
    };

    let mut api = setup.connect("api");
    setup.connect("admin").request("PUT", "/v1/sales/s", &[], r#"{"stock": 1}"#);
    let buy = |buyer: &str| {
        let purchase = json!({ "buyer": buyer, "requestId": "r" });
        setup.connect("api").post("/v1/sales/s/buy", purchase).status()
    };
    cap_files(4096);
    assert_eq!(buy("first"), 503);
    assert_eq!(used(&mut api, "/v1/check", "a"), 1);
    wait::until("it complains", || process.output().contains("usage is not saved: no room"));
    assert_eq!(used(&mut api, "/v1/check", "a"), 2);

    cap_files(rlimit::INFINITY);
    wait::until("it recovers", || process.output().contains("usage is being saved again"));
    assert_eq!([buy("first"), buy("second")], [200, 409]);
    drop(process);
    let _restarted = setup.spawn();
    assert_eq!(used(&mut setup.connect("api"), "/v1/peek", "a"), 2);
}

#[test]
fn it_starts_on_a_full_disk_with_the_usage_that_was_saved() {
    let setup = Setup::new(RULES);
    let process = setup.spawn();
    assert_eq!(used(&mut setup.connect("api"), "/v1/check", "a"), 1);
    stop(process);

    let process = spawn_in_shell(&setup, "ulimit -f 8;");
    assert_eq!(used(&mut setup.connect("api"), "/v1/check", "a"), 2);
    wait::until("it complains", || process.output().contains("usage is not saved: no room"));
}

//! What keeping usage on disk costs with a million live keys, and what a crash loses.
#![allow(clippy::unwrap_used, reason = "a broken set-up should fail the benchmark")]

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use penstock_harness::bench::{Goal, compare, figure, wanted};
use penstock_harness::http::Wire;
use penstock_harness::load::{self, Load, post, scatter};
use penstock_harness::ports::free_address;
use penstock_harness::process::{
    LOAD_CORE, Process, SERVER_CORE, Signal, on_core, pin_this_thread,
};
use tempfile::TempDir;

const KEYS: u64 = 1_000_000;
const BATCH: u64 = 100;
const QUOTA: u64 = 1_000_000;

fn main() {
    pin_this_thread(LOAD_CORE);
    if wanted("saving") {
        saving();
    }
    if wanted("start") {
        start();
    }
    if wanted("kill") {
        kill();
    }
}

/// A folder with rules of the default algorithm, whose keys stay live and are never refused.
struct Site {
    folder: TempDir,
    address: SocketAddr,
}

impl Site {
    fn new(data_dir: &str) -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
        let rules = format!(
            "listen: {{ api: '{address}' }}\nstore: {{ data_dir: {data_dir} }}\n\
             rules: [{{ name: plan, key: user, limit: {QUOTA}/1000day }}]"
        );
        std::fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        Self { folder, address }
    }

    fn serve(&self) -> Process {
        let mut command = on_core(SERVER_CORE, env!("CARGO_BIN_EXE_penstock"));
        command.args(["serve", "rules.yaml"]).current_dir(&self.folder);
        Process::serving(&mut command, self.address)
    }

    /// Charges each of the first `keys` keys once.
    fn charge_all(&self, keys: u64) {
        let mut load = Load::connect(self.address, 4, load::http);
        let report = load.run(keys / BATCH, |n, out| {
            let asks: Vec<_> = (n * BATCH..(n + 1) * BATCH).map(ask).collect();
            post(out, "/v1/check/batch", &format!("[{}]", asks.join(",")));
        });
        report.all(200);
    }

    fn used(&self, path: &str, user: u64) -> u64 {
        QUOTA
            - Wire::connect(self.address).post(path, ask(user)).json()["remaining"]
                .as_u64()
                .unwrap()
    }
}

fn ask(user: u64) -> String {
    format!(r#"{{"attributes":{{"user":"client-{user:017}"}}}}"#)
}

/// Every request changes a key, and there are enough of them for a whole rewrite of the journal.
fn saving() {
    const TURNS: u64 = 80;
    const REQUESTS: u64 = 25_000;
    let sites = ["data", "none"].map(Site::new);
    let servers = sites.each_ref().map(Site::serve);
    sites.iter().for_each(|site| site.charge_all(KEYS));
    std::thread::sleep(Duration::from_secs(1));

    let mut loads = sites.each_ref().map(|site| Load::connect(site.address, 50, load::http));
    let (before, mut worst) = (servers.each_ref().map(Process::cpu_time), [0.0_f64; 2]);
    for _ in 0..TURNS {
        for (load, worst) in loads.iter_mut().zip(&mut worst) {
            let report =
                load.run(REQUESTS, |n, out| post(out, "/v1/check", &ask(scatter(n, KEYS))));
            report.all(200);
            *worst = worst.max(report.latency(0.99).as_secs_f64() * 1e3);
        }
    }
    let [ours, unsaved] = [0, 1].map(|index| {
        (servers[index].cpu_time() - before[index]).as_secs_f64() * 1e6 / (TURNS * REQUESTS) as f64
    });
    let name = "saving a million keys: /v1/check";
    compare(&format!("{name}, CPU"), "µs", ours, ("not saving", unsaved), Goal::AtMost(1.1));
    compare(&format!("{name}, worst p99"), "ms", worst[0], ("not saving", worst[1]), Goal::None);
}

/// The worst of several starts, with the journal at different lengths.
fn start() {
    let site = Site::new("data");
    let mut server = site.serve();
    for (name, signal) in [("a stop", Signal::TERM), ("kill -9", Signal::KILL)] {
        let (mut slowest, mut largest) = (0.0_f64, 0);
        for _ in 0..4 {
            site.charge_all(KEYS);
            std::thread::sleep(Duration::from_secs(1));
            let used = site.used("/v1/peek", KEYS - 1);
            server.signal(signal);
            server.wait();
            let file = site.folder.path().join("data/penstock.redb");
            largest = largest.max(file.metadata().unwrap().len());

            let started = Instant::now();
            server = site.serve();
            assert_eq!(site.used("/v1/peek", KEYS - 1), used);
            slowest = slowest.max(started.elapsed().as_secs_f64());
            assert!(server.output().contains(&format!("restored: {KEYS}")));
        }
        figure(&format!("start with a million keys after {name}"), "s", slowest, Some(2.0));
        figure("  the file at its largest", "MB", largest as f64 / 1e6, None);
    }
}

/// How long before each of 50 kills under full load the first lost charge had been granted.
fn kill() {
    const WITNESS: u64 = KEYS;
    let (site, mut random) = (Site::new("data"), fastrand::Rng::with_seed(1));
    let (mut server, mut worst) = (site.serve(), Duration::ZERO);
    for _ in 0..50 {
        let mut load = Load::connect(site.address, 50, load::http);
        let kill_at = Instant::now() + Duration::from_millis(random.u64(..1_500));
        let mut granted = Vec::new();
        while Instant::now() < kill_at {
            granted.push((site.used("/v1/check", WITNESS), Instant::now()));
            load.run(500, |n, out| post(out, "/v1/check", &ask(scatter(n, KEYS / 10)))).all(200);
        }
        let killed = Instant::now();
        drop(server);
        server = site.serve();
        let kept = site.used("/v1/peek", WITNESS);
        if let Some((_, at)) = granted.iter().find(|&&(used, _)| used > kept) {
            worst = worst.max(killed - *at);
        }
    }
    figure("kill -9 under load, 50 times: most usage lost", "s", worst.as_secs_f64(), Some(1.0));
}

//! What a flash sale costs: commands on Redis, a sold-out answer, and wins that last.
#![allow(clippy::unwrap_used, reason = "a broken set-up should fail the benchmark")]

mod support;

use std::io::Write;
use std::net::SocketAddr;

use penstock_harness::bench::{Goal, compare, figure, interleave, wanted};
use penstock_harness::http::Wire;
use penstock_harness::load::{self, Load, post, scatter};
use penstock_harness::ports::free_address;
use penstock_harness::process::{LOAD_CORE, Process, pin_this_thread};
use penstock_harness::redis::RedisServer;
use tempfile::TempDir;

const CROWD: u64 = 100_000;
const STOCK: u64 = 100;

fn main() {
    pin_this_thread(LOAD_CORE);
    if wanted("commands") {
        commands();
    }
    if wanted("sold-out") {
        sold_out();
    }
    if wanted("wins") {
        wins();
    }
}

/// A server with a sale, alone on its core.
struct Node {
    process: Process,
    api: SocketAddr,
    _folder: TempDir,
}

impl Node {
    fn start(redis: Option<&RedisServer>, rules: &str, stock: u64) -> Self {
        let (api, admin) = (free_address(), free_address());
        let store = redis.map(|redis| format!("store: {{ url: '{}', timeout: 5s }}", redis.url()));
        let listen = format!("listen: {{ api: '{api}', admin: '{admin}' }}");
        let file = format!("{listen}\nrules: [{rules}]\n{}", store.unwrap_or_default());
        let (process, folder) = support::launch(&file, admin, &[]);
        let terms = format!(r#"{{"stock":{stock}}}"#);
        assert_eq!(Wire::connect(admin).request("PUT", "/v1/sales/s", &[], terms).status(), 200);
        Self { process, api, _folder: folder }
    }

    fn connect(&self, connections: usize) -> Load {
        Load::connect(self.api, connections, load::http)
    }
}

fn buy(buyer: u64, out: &mut Vec<u8>) {
    post(out, "/v1/sales/s/buy", &format!(r#"{{"buyer":"client-{buyer:017}","requestId":"r1"}}"#));
}

/// All that Redis runs while the crowd comes, in scripts and for the nodes' upkeep too.
fn commands() {
    let redis = RedisServer::start();
    let nodes = [(); 3].map(|()| Node::start(Some(&redis), "", STOCK));
    let loads = nodes.each_ref().map(|node| node.connect(200));
    let before = redis.commands_run();
    let rush = |(node, mut load): (u64, Load)| {
        let share = (CROWD + node) / 3;
        let report = load.run(share, |n, out| buy(n * 3 + node, out));
        assert_eq!(report.count(200) + report.count(409), share);
        report.count(200)
    };
    let winners: u64 = std::thread::scope(|scope| {
        let crowds: Vec<_> = (0..).zip(loads).map(|load| scope.spawn(move || rush(load))).collect();
        crowds.into_iter().map(|crowd| crowd.join().unwrap()).sum()
    });
    assert_eq!(winners, STOCK);
    let ours = redis.commands_run() - before;

    let peer = ("DECR and INCR", counter_commands() as f64);
    compare(
        "commands on Redis for 100,000 buyers",
        "commands",
        ours as f64,
        peer,
        Goal::TimesBetter(50.0),
    );
}

/// Each buyer decrements the stock, and each who takes it below zero increments it again.
fn counter_commands() -> u64 {
    let sign = |received: &[u8]| {
        let length = received.iter().position(|&byte| byte == b'\n')? + 1;
        Some((length, if received.starts_with(b":-") { 409 } else { 200 }))
    };
    let redis = RedisServer::start();
    redis.cli(&format!("SET stock {STOCK}"));
    let (mut load, before) =
        (Load::connect(redis.address(), 50, sign).pipeline(16), redis.commands_run());
    let losers = load.run(CROWD, |_, out| write!(out, "DECR stock\r\n").unwrap()).count(409);
    load.run(losers, |_, out| write!(out, "INCR stock\r\n").unwrap());
    redis.commands_run() - before
}

/// Both calls pass the same rule.
fn sold_out() {
    const REQUESTS: u64 = 10_000;
    let redis = RedisServer::start();
    for (store, redis) in [("embedded", None), ("Redis", Some(&redis))] {
        let node =
            Node::start(redis, "{ name: bench, key: buyer, limit: 100/s, burst: 1000 }", STOCK);
        let (mut buyers, mut callers) = (node.connect(50), node.connect(50));
        assert_eq!(buyers.run(CROWD, buy).count(200), STOCK);
        let loser = |n, out: &mut _| buy(CROWD + scatter(n, CROWD), out);
        let check = |n, out: &mut _| {
            let buyer = CROWD + scatter(n + CROWD / 2, CROWD);
            post(
                out,
                "/v1/check",
                &format!(r#"{{"attributes":{{"buyer":"client-{buyer:017}"}}}}"#),
            );
        };
        let [ours, theirs] = interleave(
            21,
            [
                &mut || node.process.cpu_micros_each(|| buyers.run(REQUESTS, loser).all(409)),
                &mut || node.process.cpu_micros_each(|| callers.run(REQUESTS, check).all(200)),
            ],
        );
        let name = format!("sold-out answer, {store}, CPU");
        compare(&name, "µs", ours, ("/v1/check", theirs), Goal::AtMost(1.2));
    }
}

fn wins() {
    let redis = RedisServer::with_config("appendonly yes\nappendfsync always");
    for (store, redis) in [("embedded", None), ("Redis with appendfsync always", Some(&redis))] {
        let node = Node::start(redis, "", 1_000_000_000);
        for (first, connections, buyers) in [(0, 1, 500), (CROWD, 256, 50_000)] {
            let report = node.connect(connections).run(buyers, |n, out| buy(first + n, out));
            let rate = report.all(200) as f64 / report.elapsed.as_secs_f64();
            figure(
                &format!("durable wins, {store}, {connections} at once"),
                "a second",
                rate,
                None,
            );
        }
    }
}

//! Every interface on both stores, under inputs that nobody tuned for.
//!
//! Each line gives the CPU of one request, with Redis's share included, then the p99 and the worst
//! of the times that callers waited. Words choose lines: `survey grpc redis`, `survey rules`.
#![allow(clippy::unwrap_used, reason = "a broken set-up should fail the benchmark")]

mod cases;
mod in_process;
mod replay;
mod served;
#[path = "../support/mod.rs"]
mod support;
mod wire;

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use cases::{Case, Interface, WARM_KEYS};
use penstock_harness::bench::wanted;
use penstock_harness::process::{LOAD_CORE, pin_this_thread};
use penstock_harness::redis::RedisServer;

/// One line of the survey.
#[derive(Clone, Copy)]
struct Trial<'a> {
    case: &'a Case,
    interface: Interface,
    /// With none, the store is the embedded one.
    redis: Option<&'a RedisServer>,
}

/// What a number of requests saw.
struct Seen {
    refused: u64,
    p99: Duration,
    worst: Duration,
}

fn main() {
    pin_this_thread(LOAD_CORE);
    rlimit::increase_nofile_limit(1 << 16).unwrap();
    for case in cases::ALL {
        let redis = LazyCell::new(|| start_redis(case));
        for store in ["embedded", "redis"] {
            for &interface in case.interfaces {
                let name = format!("{}, {}, {store}", case.name, interface.name());
                let needs_no_redis = case.max_memory.is_some() || interface == Interface::Replay;
                if wanted(&name) && (store == "embedded" || !needs_no_redis) {
                    let redis = (store == "redis").then(|| &*redis);
                    println!("{name:<44} {}", Trial { case, interface, redis }.run());
                }
            }
        }
    }
}

/// Millions of decisions would take Redis most of a minute, so it makes up that many keys itself.
fn start_redis(case: &Case) -> RedisServer {
    if case.known_keys <= WARM_KEYS {
        return RedisServer::start();
    }
    let redis = RedisServer::with_config("enable-debug-command local");
    assert_eq!(redis.cli(&format!("DEBUG POPULATE {}", case.known_keys)), "OK");
    redis
}

impl Trial<'_> {
    fn run(self) -> String {
        match self.interface {
            Interface::Library | Interface::Layer | Interface::Attribute => in_process::run(self),
            Interface::Replay => replay::run(self),
            _ => served::run(self),
        }
    }

    /// The keys from 0 that must have been asked for before the timing starts.
    fn keys_to_fill(self) -> u64 {
        if self.redis.is_some() {
            self.case.known_keys.min(WARM_KEYS)
        } else {
            self.case.known_keys
        }
    }

    /// A name that keeps this trial's usage apart from that of others on the same Redis.
    fn prefix(self) -> String {
        format!("{:?}", self.interface)
    }

    /// Warms up, and gives the number of requests that take as long as a trial should: on the
    /// embedded store, the time from one save to the next.
    fn warm_up(self, mut requests: u64, mut send: impl FnMut(u64)) -> u64 {
        let length = Duration::from_millis(if self.redis.is_some() { 150 } else { 500 });
        loop {
            let start = Instant::now();
            send(requests);
            let part = start.elapsed().div_duration_f64(length);
            if part > 0.04 {
                return ((requests as f64 / part) as u64).max(requests);
            }
            requests *= 2;
        }
    }

    /// Runs `work`, which makes `requests` requests, and says what each cost.
    fn cost(self, requests: u64, cpu_time: impl Fn() -> Duration, work: impl FnOnce()) -> String {
        let read =
            || [cpu_time(), self.redis.map(|it| it.process().cpu_time()).unwrap_or_default()];
        let before = read();
        work();
        let after = read();
        let [ours, redis] = [0, 1].map(|i| micros(after[i] - before[i]) / requests as f64);
        format!("mean {:>7.3} µs (Redis {redis:>5.2})", ours + redis)
    }

    fn check_refusals(self, refused: u64, requests: u64) {
        let share = refused as f64 / requests as f64;
        assert!((share - self.case.refused).abs() < 0.05, "a share of {share} was refused");
    }

    fn line(self, requests: u64, cost: &str, seen: &Seen) -> String {
        self.check_refusals(seen.refused, requests);
        format!("{cost}, p99 {:>9.1} µs, worst {:>8.0} µs", micros(seen.p99), micros(seen.worst))
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

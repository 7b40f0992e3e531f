//! The limiters beside governor, through their public interfaces with default settings.
//!
//! Keys are 24-byte strings, asked for in random order. Every limit grants every request and is slow
//! enough to keep every key in use. A figure is the time of one thread for one decision.
#![allow(clippy::unwrap_used, missing_docs)]

use std::hint::black_box;
use std::num::NonZeroU32;
use std::process::Command;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use governor::clock::DefaultClock;
use governor::{Quota, RateLimiter};
use penstock::{Algorithm, KeyedLimiter, Limit, LimitBuilder, Limiter, Slices};
use penstock_harness::bench::{Goal, compare, figure, interleave, wanted};

const CALLS: usize = 500_000;
const ROUNDS: usize = 5;
const PLENTY: u32 = 1_000_000_000;

/// The goals are for the first four. The last writes an entry for every request, as any sliding
/// window does whose count is small or whose keys come less than once in a slice.
const KINDS: [&str; 5] =
    ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-exact"];

fn limit(kind: &str, keys: usize) -> LimitBuilder {
    match kind {
        "token-bucket" => Limit::of("60/min").burst(PLENTY.into()),
        "leaky-bucket" => Limit::of("60/min").queue(PLENTY.into()),
        "fixed-window" => Limit::of("1,000,000,000/day").algorithm(Algorithm::FixedWindow),
        "sliding-window" => Limit::of("1,000,000,000/min"),
        // A period in which each key comes some dozens of times.
        _ if keys <= 1_000 => Limit::of("1,000,000,000/2ms").slices(Slices::Exact),
        _ => Limit::of("1,000,000,000/min").slices(Slices::Exact),
    }
}

fn quota() -> Quota {
    Quota::per_minute(NonZeroU32::new(60).unwrap()).allow_burst(NonZeroU32::new(PLENTY).unwrap())
}

fn key(index: usize) -> String {
    format!("user-{index:019}")
}

/// The keys that each thread asks for. They lie in that order, as keys just read from requests
/// would be at hand, so that the benchmark's own trips to memory are not what is measured.
fn traffic(keys: usize, threads: usize) -> Vec<Vec<String>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..threads).map(|_| (0..CALLS).map(|_| key(random.usize(..keys))).collect()).collect()
}

/// Nanoseconds a key, with `granted` run on each thread's keys at once.
fn time(traffic: &[Vec<String>], granted: impl Fn(&[String]) -> usize + Sync) -> f64 {
    let start = Barrier::new(traffic.len());
    let run = |keys: &[String]| {
        start.wait();
        let began = Instant::now();
        assert_eq!(granted(black_box(keys)), keys.len());
        began.elapsed().as_secs_f64() * 1e9 / keys.len() as f64
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = traffic[1..].iter().map(|keys| scope.spawn(|| run(keys))).collect();
        (run(&traffic[0]) + others.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>())
            / traffic.len() as f64
    })
}

fn each(allowed: impl Fn(&String) -> bool + Sync) -> impl Fn(&[String]) -> usize + Sync {
    move |keys| keys.iter().filter(|key| allowed(key)).count()
}

fn single() {
    for threads in [1, 2] {
        let name = format!("single limiter, {threads} thread(s)");
        if wanted(&name) {
            let traffic = traffic(1, threads);
            let (ours, theirs) =
                (Limiter::new(limit("token-bucket", 1)).unwrap(), RateLimiter::direct(quota()));
            let [ours, theirs] = interleave(
                ROUNDS * 3,
                [&mut || time(&traffic, each(|_| ours.check().is_allowed())), &mut || {
                    time(&traffic, each(|_| theirs.check().is_ok()))
                }],
            );
            compare(&name, "ns", ours, ("governor", theirs), Goal::AtMost(1.1));
        }
    }
}

fn keyed(keys: usize, size: &str, goal: f64) {
    let name = |kind: &str, threads| format!("{kind}, {size} keys, {threads} thread(s)");
    // Ten million logs are past the default memory.
    let fits = |kind: &str| !kind.starts_with("sliding") || keys <= 1_000_000;
    let is_wanted =
        |kind: &&str| fits(kind) && [1, 2].iter().any(|&threads| wanted(&name(kind, threads)));
    let kinds: Vec<_> = KINDS.into_iter().filter(is_wanted).collect();
    if kinds.is_empty() {
        return;
    }
    let governor = RateLimiter::keyed(quota());
    let hasher = foldhash::fast::RandomState::default();
    let tuned: RateLimiter<String, _, DefaultClock> =
        RateLimiter::dashmap_with_hasher(quota(), hasher);
    // A first charge of ten minutes' worth keeps each bucket in use for the whole run.
    let first = NonZeroU32::new(600).unwrap();
    for key in (0..keys).map(key) {
        governor.check_key_n(&key, first).unwrap().unwrap();
        tuned.check_key_n(&key, first).unwrap().unwrap();
    }
    let traffic = traffic(keys, 2);

    for kind in kinds {
        let is_sliding = kind.starts_with("sliding");
        let limiter = KeyedLimiter::new(limit(kind, keys)).unwrap();
        assert!(
            (0..keys).all(|index| limiter.check_n(&key(index), first.get().into()).is_allowed())
        );
        if is_sliding {
            // A charge in a second slice gives each key a log of several entries.
            std::thread::sleep(Duration::from_secs(1));
            assert!((0..keys).all(|index| limiter.check(&key(index)).is_allowed()));
        }
        for threads in [1, 2].into_iter().filter(|&threads| wanted(&name(kind, threads))) {
            let (name, traffic) = (name(kind, threads), &traffic[..threads]);
            let batches = |keys: &[String]| {
                let granted = |batch| {
                    limiter
                        .check_batch(batch)
                        .iter()
                        .filter(|decision| decision.is_allowed())
                        .count()
                };
                keys.chunks(64).map(granted).sum()
            };
            let [ours, governor, batched, tuned] = interleave(
                ROUNDS,
                [
                    &mut || time(traffic, each(|key| limiter.check(key).is_allowed())),
                    &mut || time(traffic, each(|key| governor.check_key(key).is_ok())),
                    &mut || time(traffic, batches),
                    &mut || time(traffic, each(|key| tuned.check_key(key).is_ok())),
                ],
            );
            let goal = match kind {
                "sliding-exact" => Goal::None,
                "sliding-window" => Goal::TimesBetter(2.0),
                _ => Goal::TimesBetter(goal),
            };
            compare(&name, "ns", ours, ("governor", governor), goal);
            if keys >= 1_000_000 && !is_sliding {
                compare(
                    &name,
                    "ns",
                    ours,
                    ("governor with foldhash", tuned),
                    Goal::TimesBetter(2.0),
                );
            }
            if keys == 1_000_000 {
                let goal = if is_sliding { Goal::None } else { Goal::TimesBetter(10.0) };
                compare(&format!("{name}, batch"), "ns", batched, ("governor", governor), goal);
            }
        }
    }
}

/// Fills a limiter, and prints the growth of this process for each key and the longest call.
fn fill(keys: usize) {
    let resident = || {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').nth(1).unwrap().parse::<f64>().unwrap() * 4096.0
    };
    let (limiter, before) = (KeyedLimiter::new(limit("token-bucket", keys)).unwrap(), resident());
    let longest = (0..keys).map(key).map(|key| {
        let began = Instant::now();
        assert!(limiter.check_n(&key, 600).is_allowed());
        began.elapsed()
    });
    let longest = longest.max().unwrap();
    figure(
        &format!("memory of a bucket key, {keys} keys"),
        "bytes",
        (resident() - before) / keys as f64,
        Some(64.0),
    );
    figure(
        &format!("longest call while growing to {keys} keys"),
        "ms",
        longest.as_secs_f64() * 1e3,
        None,
    );
}

fn main() {
    if let Ok(keys) = std::env::var("FILL_KEYS") {
        return fill(keys.parse().unwrap());
    }
    single();
    keyed(1_000, "1k", 2.0);
    keyed(100_000, "100k", 2.5);
    keyed(1_000_000, "1M", 3.5);
    keyed(10_000_000, "10M", 3.5);
    for keys in ["1000000", "10000000"].into_iter().filter(|_| wanted("memory")) {
        // In a new process, which has no freed memory to reuse.
        assert!(
            Command::new(std::env::current_exe().unwrap())
                .env("FILL_KEYS", keys)
                .status()
                .unwrap()
                .success()
        );
    }
}

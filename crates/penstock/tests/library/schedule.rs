//! Random arrivals, departures and reservations, against what must hold for any schedule.

use penstock::{Algorithm, Limit};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Task, ms, on_each, run, run_out};

#[derive(Clone, Debug)]
enum Event {
    Arrive { cost: u64, timeout: Option<u64> },
    GiveUp(prop::sample::Index),
    Check(u64),
    Reserve(u64),
    Cancel,
    Pass(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let cost = || prop_oneof![Just(1), 1..=5_u64];
    prop_oneof![
        6 => (cost(), prop::option::of(0..3000_u64))
            .prop_map(|(cost, timeout)| Event::Arrive { cost, timeout }),
        2 => any::<prop::sample::Index>().prop_map(Event::GiveUp),
        1 => cost().prop_map(Event::Check),
        1 => cost().prop_map(Event::Reserve),
        1 => Just(Event::Cancel),
        3 => (0..800_u64).prop_map(Event::Pass),
    ]
}

/// The most that 5/s grants from one millisecond to another, both included.
fn most(algorithm: Algorithm, from: u64, to: u64) -> u64 {
    match algorithm {
        Algorithm::TokenBucket => 5 + (to - from) / 200,
        Algorithm::FixedWindow => 5 * (1 + to / 1000 - from / 1000),
        _ => 5 * (1 + (to - from) / 1000),
    }
}

fn play(algorithm: Algorithm, events: &[Event]) {
    on_each(Limit::of("5/s").algorithm(algorithm), |limiter, time| {
        let now = || time.elapsed().as_millis() as u64;
        let (mut tasks, mut asked, mut open, mut used) = (vec![], vec![], vec![], vec![]);
        for event in events {
            match *event {
                Event::Arrive { cost, timeout } => {
                    let timeout = timeout.unwrap_or(u64::MAX);
                    tasks.push(Task::start(limiter.acquire(cost).timeout(ms(timeout))));
                    asked.push((now(), cost, timeout));
                }
                Event::GiveUp(index) if !tasks.is_empty() => index.get_mut(&mut tasks).give_up(),
                Event::Check(cost) if limiter.check(cost).is_allowed() => used.push((now(), cost)),
                Event::Reserve(cost) => open.extend(limiter.reserve(cost).now()),
                Event::Cancel => open.drain(..).for_each(|reservation| reservation.cancel()),
                Event::Pass(millis) => {
                    let end = time.elapsed() + ms(millis);
                    while let Some(next) = time.next_wake().filter(|&it| time.elapsed() + it <= end)
                    {
                        time.advance(next);
                        run(&mut tasks);
                    }
                    time.set(end);
                }
                _ => {}
            }
            run(&mut tasks);
        }
        run_out(&mut tasks, time);

        let mut last_served = 0;
        for (task, (since, cost, timeout)) in tasks.iter().zip(asked) {
            assert!(!task.is_waiting(), "a waiter was forgotten");
            let Some(Ok(permit)) = &task.result else { continue };
            let waited = permit.waited().as_millis() as u64;
            assert!(waited <= timeout, "served past its deadline");
            assert!(since + waited >= last_served, "served out of order");
            last_served = since + waited;
            used.push((last_served, cost));
        }
        used.sort_unstable();
        for (first, &(from, _)) in used.iter().enumerate() {
            let mut total = 0;
            for &(to, cost) in &used[first..] {
                total += cost;
                assert!(total <= most(algorithm, from, to), "over from {from} to {to}: {used:?}");
            }
        }
    });
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn all_are_served_in_order_in_time_and_never_over(events in prop::collection::vec(event(), 0..60)) {
        for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow] {
            play(algorithm, &events);
        }
    }
}

//! Counting decisions.

use std::time::Duration;

use penstock::{Counters, Limit, Limiter, ManualClock};

#[test]
fn no_decision_is_lost_among_threads_that_come_and_go() {
    let limiter = Limiter::with_clock("1000/h", ManualClock::new().clock()).unwrap();
    let counters = Counters::default();
    for _ in 0..3 {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..5000).for_each(|_| counters.record(&limiter.check())));
            }
        });
    }
    counters.record(&limiter.check_n(1001));
    let totals = counters.totals();
    assert_eq!((totals.allowed, totals.refused, totals.too_large), (1000, 59_000, 1));
}

#[test]
fn waits_are_summed_and_sorted_into_a_histogram() {
    let limit = Limit::of("20/s").queue(3);
    let limiter = Limiter::with_clock(limit, ManualClock::new().clock()).unwrap();
    let counters = Counters::default();
    (0..5).for_each(|_| counters.record(&limiter.check()));

    let totals = counters.totals();
    assert_eq!((totals.delayed, totals.waited), (3, Duration::from_millis(50 + 100 + 150)));
    let waits: Vec<_> = totals.waits().map(|(bound, count)| (bound.as_millis(), count)).collect();
    assert_eq!(waits[1..5], [(10, 0), (50, 1), (100, 2), (500, 3)]);
}

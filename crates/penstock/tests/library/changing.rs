use penstock::{Algorithm, KeyedLimiter, Limit, ManualClock, Refused};

use crate::support::{Task, keyed, ms, on_each, run, run_out, waits};

fn passing(limiter: &KeyedLimiter, key: &str, sent: usize) -> usize {
    (0..sent).filter(|_| limiter.check(key).is_allowed()).count()
}

#[test]
fn a_new_count_keeps_what_was_used() {
    for algorithm in [Algorithm::SlidingWindow, Algorithm::FixedWindow, Algorithm::TokenBucket] {
        on_each(Limit::of("10/h").algorithm(algorithm), |limiter, _| {
            let passing = |sent| (0..sent).filter(|_| limiter.check(1).is_allowed()).count();
            assert_eq!(passing(50), 10);
            limiter.set_limits(Limit::of("20/h").algorithm(algorithm));
            assert_eq!(passing(15), 10);
            limiter.set_limits(Limit::of("2/h").algorithm(algorithm));
            assert_eq!((passing(5), limiter.remaining()), (0, 0));
        });
    }
}

#[test]
fn usage_follows_its_period_through_reordering_and_absence() {
    on_each(["5/s", "8/h"], |limiter, time| {
        assert!(limiter.check(5).is_allowed());
        time.advance(ms(1000));
        limiter.set_limits("4/min");
        assert_eq!(limiter.remaining(), 4);
        limiter.set_limits(["8/h", "5/s"]);
        assert_eq!(limiter.remaining(), 3);
    });
}

#[test]
fn bad_limits_change_nothing() {
    let limiter = keyed("1/s", &ManualClock::new());
    assert!(limiter.set_limits("fast").is_err() && limiter.set_limits_for("a", "1/x").is_err());
    assert_eq!(passing(&limiter, "a", 5), 1);
}

#[test]
fn a_key_with_its_own_limit_keeps_its_usage_and_leaves_others_alone() {
    let limiter = keyed("10/min", &ManualClock::new());
    assert_eq!(passing(&limiter, "alice", 150), 10);
    limiter.set_limits_for("alice", "100/min").unwrap();
    limiter.set_limits("20/min").unwrap();
    assert_eq!((passing(&limiter, "alice", 100), passing(&limiter, "bob", 100)), (90, 20));
    assert_eq!(limiter.limits_for("alice")[0].to_string(), "100/min");

    limiter.reset("alice");
    assert!(limiter.check_batch(["alice"; 21]).iter().all(|decision| decision.is_allowed()));
    limiter.clear_limits_for("alice");
    assert_eq!((passing(&limiter, "alice", 1), passing(&limiter, "bob", 1)), (0, 0));
    assert_eq!(limiter.limits_for("alice"), limiter.limits());
}

#[test]
fn booked_waiters_follow_a_new_rate() {
    for (rate, expected) in [("10/s", [0, 100, 200, 300]), ("0.5/s", [0, 2000, 4000, 6000])] {
        on_each(Limit::of("1/s").queue(0), |limiter, time| {
            let mut tasks = limiter.line_up([1; 4]);
            limiter.set_limits(Limit::of(rate).queue(0));
            run_out(&mut tasks, time);
            assert_eq!(waits(&tasks), expected);
        });
    }
}

#[test]
fn waiters_follow_a_key_to_its_own_limit() {
    let time = ManualClock::new();
    let limiter = keyed(Limit::of("1/s").queue(0), &time);
    let mut tasks = [(); 3].map(|()| Task::start(limiter.acquire("alice").into_owned()));
    limiter.set_limits_for("alice", Limit::of("10/s").queue(0)).unwrap();
    run_out(&mut tasks, &time);
    assert_eq!(waits(&tasks), [0, 100, 200]);
}

#[test]
fn a_reset_serves_waiters_at_once() {
    for limit in [Limit::of("2/h"), Limit::of("2/h").burst(2)] {
        on_each(limit, |limiter, _| {
            let mut tasks = limiter.line_up([1; 5]);
            limiter.reset();
            run(&mut tasks);
            assert_eq!(waits(&tasks), [0; 4]);
        });
    }
}

#[test]
fn a_waiter_whose_cost_no_longer_fits_is_told() {
    on_each("5/s", |limiter, _| {
        let mut tasks = limiter.line_up([5, 5]);
        limiter.set_limits("4/s");
        run(&mut tasks);
        assert_eq!(tasks[1].result.take().unwrap().unwrap_err(), Refused::TooLarge);
    });
}

#[test]
fn slots_stay_held_through_any_change() {
    on_each(Limit::concurrency(1), |limiter, _| {
        let mut tasks = limiter.line_up([1; 3]);
        limiter.set_limits("1/s");
        limiter.set_limits(Limit::concurrency(2));
        limiter.reset();
        run(&mut tasks);
        assert_eq!(waits(&tasks), [0, 0]);
        drop(tasks);
        assert_eq!(limiter.remaining(), 2);
    });
}

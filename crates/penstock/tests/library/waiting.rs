use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use penstock::{Algorithm, Limit, LimitBuilder, Limiter, ManualClock, Outcome, Refused};

use crate::support::{Task, keyed, limited, ms, on_each, run, run_out, waits};

fn leaky(rate: &str) -> LimitBuilder {
    Limit::of(rate).queue(0)
}

fn fixed(rate: &str) -> LimitBuilder {
    Limit::of(rate).algorithm(Algorithm::FixedWindow)
}

#[test]
fn ten_acquires_at_five_a_second_wait_nothing_and_then_a_fifth_each() {
    on_each(leaky("5/s"), |limiter, time| {
        time.clone().auto_advance();
        let waited = [1; 10].map(|cost| limiter.acquire(cost).blocking().unwrap().waited());
        assert_eq!(waited, [0, 200, 200, 200, 200, 200, 200, 200, 200, 200].map(ms));
    });
}

#[test]
fn a_warm_up_of_three_seconds_grants_37_45_68_and_100() {
    on_each(leaky("100/s").algorithm(Algorithm::LeakyBucket).warm_up(ms(3000)), |limiter, time| {
        time.clone().auto_advance();
        let mut each_second = [0; 5];
        while each_second[4] == 0 {
            limiter.acquire(1).blocking().unwrap();
            each_second[time.elapsed().as_secs() as usize] += 1;
        }
        assert_eq!(each_second[..4], [37, 45, 68, 100]);
    });
}

#[test]
fn every_algorithm_serves_in_order_and_wakes_each_waiter_at_most_twice() {
    let cases = [
        (leaky("2/s"), [0, 500, 1000, 1500, 2000]),
        (Limit::of("2/s").burst(2), [0, 0, 500, 1000, 1500]),
        (Limit::of("2/s"), [0, 0, 1000, 1000, 2000]),
        (fixed("2/s"), [0, 0, 700, 700, 1700]),
        (leaky("10/s").and("3/min"), [0, 100, 200, 60_000, 60_100]),
    ];
    for (limit, expected) in cases {
        on_each(limit, |limiter, time| {
            time.advance(ms(300));
            let mut tasks = limiter.line_up([1; 5]);
            run_out(&mut tasks, time);
            assert_eq!(waits(&tasks), expected);
            assert!(tasks.iter().all(|task| task.polls <= 3));
        });
    }
}

#[test]
fn one_long_step_of_the_clock_releases_all_the_booked_turns_in_it() {
    on_each(leaky("5/s"), |limiter, time| {
        let mut tasks = limiter.line_up([1; 10]);
        time.advance(ms(1000));
        run(&mut tasks);
        assert_eq!(tasks.iter().position(Task::is_waiting), Some(6));
        assert_eq!(waits(&tasks).len(), 6);
    });
}

#[test]
fn small_requests_and_checks_do_not_starve_a_large_one() {
    on_each("10/s", |limiter, time| {
        let mut tasks = limiter.line_up([5, 10, 1]);
        assert_eq!(limiter.check(1).retry_after(), Some(ms(2000)));
        assert_eq!(limiter.check(11).outcome(), Outcome::TooLarge);
        assert_eq!(limiter.acquire(1).now().unwrap_err(), limited(2000));
        run_out(&mut tasks, time);
        assert_eq!(waits(&tasks), [0, 1000, 2000]);
    });
}

#[test]
fn a_check_passes_when_there_is_room_for_the_line_as_well() {
    on_each("3/s", |limiter, time| {
        let mut tasks = limiter.line_up([3, 1]);
        time.advance(ms(1000));
        assert!(limiter.check(2).is_allowed());
        assert!(!limiter.check(1).is_allowed());
        run(&mut tasks);
        assert_eq!(waits(&tasks), [0, 1000]);
    });
}

#[test]
fn different_costs_on_a_bucket_keep_their_order() {
    on_each(Limit::of("10/s").burst(10), |limiter, time| {
        let mut tasks = limiter.line_up([10, 5, 5, 1, 10, 1]);
        run_out(&mut tasks, time);
        assert_eq!(waits(&tasks), [0, 500, 1000, 1100, 2100, 2200]);
    });
}

#[test]
fn a_wait_that_cannot_meet_its_deadline_fails_at_once_and_costs_nothing() {
    let cases = [(leaky("2/s"), 2500), (Limit::of("2/s"), 2000), (fixed("2/s"), 1700)];
    for (limit, needed) in cases {
        on_each(limit, |limiter, time| {
            time.advance(ms(300));
            let mut tasks = limiter.line_up([1; 5]);
            let too_short = ms(needed) - Duration::from_micros(1);
            let failed = Task::start(limiter.acquire(1).timeout(too_short));
            assert_eq!(failed.result.unwrap().unwrap_err(), limited(needed));

            tasks.push(Task::start(limiter.acquire(1).timeout(ms(needed))));
            run_out(&mut tasks, time);
            assert_eq!(waits(&tasks)[5], needed.into());
        });
    }
}

#[test]
fn a_deadline_knows_the_length_of_months() {
    on_each("1/month", |limiter, _| {
        let _tasks = limiter.line_up([1; 3]);
        let january_to_march = (31 + 28 + 31) * 86_400_000;
        assert_eq!(limiter.acquire(1).now().unwrap_err(), limited(january_to_march));
    });
}

#[test]
fn what_can_never_be_granted_fails_at_once() {
    for (limit, cost) in [(Limit::of("0/s"), 1), (Limit::of("5/s"), 6), (leaky("5/s"), u64::MAX)] {
        on_each(limit, |limiter, _| {
            assert_eq!(limiter.acquire(cost).blocking().unwrap_err(), Refused::TooLarge);
            assert_eq!(limiter.reserve(cost).blocking().unwrap_err(), Refused::TooLarge);
        });
    }
}

#[test]
fn a_cost_past_the_burst_waits_in_the_queue() {
    for limit in [Limit::of("10/s").queue(9), Limit::of("10/s").queue(9).and("100/h")] {
        on_each(limit, |limiter, time| {
            // No retry time would be true, since even a full bucket needs 900 ms.
            assert_eq!(limiter.acquire(10).now().unwrap_err(), Refused::TooLarge);
            let hasty = limiter.acquire(10).timeout(ms(899));
            assert_eq!(hasty.blocking().unwrap_err(), Refused::TooLarge);
            let mut tasks = limiter.line_up([10, 10]);
            run_out(&mut tasks, time);
            assert_eq!(waits(&tasks), [900, 1900]);
        });
    }
}

#[test]
fn a_cost_of_nothing_waits_for_room_and_charges_nothing() {
    on_each(leaky("1/s"), |limiter, time| {
        let mut tasks = limiter.line_up([1, 0, 1]);
        run_out(&mut tasks, time);
        assert_eq!(waits(&tasks), [0, 1000, 1000]);
    });
}

#[test]
fn within_its_queue_it_waits_as_a_check_says() {
    on_each(Limit::of("1/s").queue(2), |limiter, time| {
        let mut tasks = [1; 4].map(|cost| Task::start(limiter.acquire(cost).within_queue()));
        assert_eq!(tasks[3].result.take().unwrap().unwrap_err(), limited(1000));
        tasks[2].give_up();
        tasks[3] = Task::start(limiter.acquire(1).within_queue());
        run_out(&mut tasks, time);
        assert_eq!(waits(&tasks), [0, 1000, 2000]);
    });
}

#[test]
fn those_behind_a_dropped_waiter_move_up() {
    for limit in [leaky("1/s"), Limit::of("1/s")] {
        on_each(limit, |limiter, time| {
            let mut tasks = limiter.line_up([1; 5]);
            tasks[1].give_up();
            tasks[3].give_up();
            tasks.extend(limiter.line_up([1]));
            run_out(&mut tasks, time);
            assert_eq!(waits(&tasks), [0, 1000, 2000, 3000]);
        });
    }
}

#[test]
fn callers_who_give_up_under_overload_waste_no_turns() {
    for limit in [leaky("10/s"), leaky("10/s").warm_up(ms(100))] {
        on_each(limit, |limiter, time| {
            // A hundred arrive each second, and each leaves after half a second.
            let mut tasks = Vec::new();
            for arrival in 0..1000_usize {
                tasks.extend(limiter.line_up([1]));
                time.advance(ms(10));
                run(&mut tasks[arrival.saturating_sub(50)..]);
                if let Some(oldest) = arrival.checked_sub(50) {
                    tasks[oldest].give_up();
                }
            }
            assert!((100..=101).contains(&waits(&tasks).len()), "{}", waits(&tasks).len());
        });
    }
}

#[test]
fn a_booked_waiter_that_is_never_polled_holds_up_nobody() {
    on_each(leaky("1/s"), |limiter, time| {
        let mut tasks = limiter.line_up([1; 4]);
        run_out(&mut tasks[2..], time);
        assert_eq!(waits(&tasks), [0, 2000, 3000]);
    });
}

#[test]
fn in_a_full_table_waiting_goes_on_against_a_shared_count() {
    for limit in [leaky("1/h"), Limit::of("1/h")] {
        let time = ManualClock::new();
        let limiter = keyed(limit, &time);
        (0..10_000_u32).for_each(|key| _ = limiter.check(&key));
        let mut tasks = [Task::start(limiter.acquire("newcomer").into_owned())];
        assert!(tasks[0].is_waiting());
        let refused = limiter.acquire("another").now().unwrap_err();
        assert!(refused.retry_after() >= Some(ms(3_600_000)));
        run_out(&mut tasks, &time);
        assert_eq!(waits(&tasks), [3_600_000]);
    }
}

#[test]
fn each_key_has_its_own_line() {
    let limiter = keyed("1/s", &ManualClock::new());
    let alice = ["alice"; 2].map(|key| Task::start(limiter.acquire(key).into_owned()));
    assert!(alice[1].is_waiting());
    assert!(limiter.acquire("bob").now().is_ok());
}

#[tokio::test]
async fn a_stream_is_paced_by_key_and_cost() {
    let time = ManualClock::new().auto_advance();
    let limiter = keyed("2/s", &time);
    let items = stream::iter([("a", 2), ("b", 1), ("a", 3), ("a", 1)]);
    let paced = penstock::pace(items, |(key, cost)| limiter.acquire_n(key, *cost));
    let seen: Vec<_> = paced.map(|item| Ok((item?.0.0, time.elapsed()))).collect().await;
    let expected =
        [Ok(("a", ms(0))), Ok(("b", ms(0))), Err(Refused::TooLarge), Ok(("a", ms(1000)))];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn on_the_system_clock_nobody_goes_early() {
    for limit in [leaky("1/2ms"), Limit::of("1/2ms")] {
        let (limiter, start) = (Limiter::new(limit).unwrap(), Instant::now());
        let tasks = [(); 5].map(|()| tokio::spawn(limiter.acquire().into_owned()));
        let clone = limiter.clone();
        let thread = std::thread::spawn(move || clone.acquire().blocking());
        for task in tasks {
            task.await.unwrap().unwrap();
        }
        thread.join().unwrap().unwrap();
        assert!(start.elapsed() > ms(9));
    }
}

#[test]
fn moving_the_manual_clock_releases_a_blocked_thread() {
    let time = ManualClock::new();
    let limiter = Limiter::with_clock("1/h", time.clock()).unwrap();
    limiter.acquire().now().unwrap();
    let thread = std::thread::spawn(move || limiter.acquire().blocking());
    while time.next_wake().is_none() {
        std::thread::yield_now();
    }
    time.advance(ms(3_600_000));
    assert_eq!(thread.join().unwrap().unwrap().waited(), ms(3_600_000));
}

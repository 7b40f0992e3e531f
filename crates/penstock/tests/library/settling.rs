use penstock::{Algorithm, Limit, LimitBuilder};

use crate::support::{Task, ms, on_each, run, run_out, waits};

fn hundred_a_minute() -> [LimitBuilder; 3] {
    [Algorithm::SlidingWindow, Algorithm::FixedWindow, Algorithm::TokenBucket]
        .map(|algorithm| Limit::of("100/min").algorithm(algorithm))
}

#[test]
fn of_five_reservations_of_forty_two_win_and_settle_to_twenty_left() {
    for limit in hundred_a_minute() {
        on_each(limit, |limiter, _| {
            let won: Vec<_> = std::thread::scope(|scope| {
                let threads = [40; 5].map(|cost| scope.spawn(move || limiter.reserve(cost).now()));
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            });
            assert_eq!(won.len(), 2);
            won.into_iter().zip([10, 70]).for_each(|(reservation, cost)| reservation.settle(cost));
            assert_eq!(limiter.remaining(), 20);
        });
    }
}

#[test]
fn overspend_is_refused_until_it_is_paid_off() {
    // The bucket owes 260, and has room for one when 161 have refilled.
    for (limit, paid_off) in hundred_a_minute().into_iter().zip([60_000, 60_000, 96_600]) {
        on_each(limit, |limiter, time| {
            let [small, large] = [40; 2].map(|cost| limiter.reserve(cost).now().unwrap());
            large.settle(250);
            small.settle(10);
            assert_eq!(limiter.check(1).retry_after(), Some(ms(paid_off)));
            time.advance(ms(paid_off));
            assert!(limiter.check(1).is_allowed());
        });
    }
}

#[test]
fn a_late_refund_does_not_land_in_the_next_window() {
    on_each(Limit::of("100/min").algorithm(Algorithm::FixedWindow), |limiter, time| {
        time.set(ms(59_000));
        let reservation = limiter.reserve(80).now().unwrap();
        time.set(ms(60_000));
        assert!(limiter.check(100).is_allowed());
        time.set(ms(61_000));
        reservation.cancel();
        assert!(!limiter.check(1).is_allowed());
    });
}

#[test]
fn a_refund_does_not_mint_permits() {
    for limit in [Limit::of("1/s").burst(10), Limit::of("10/10s")] {
        on_each(limit, |limiter, time| {
            let reservation = limiter.reserve(10).now().unwrap();
            time.set(ms(10_000));
            assert!(limiter.check(10).is_allowed());
            reservation.cancel();
            assert!(!limiter.check(1).is_allowed());
        });
    }
}

#[test]
fn a_refund_after_a_reset_does_not_free_what_others_used() {
    for limit in hundred_a_minute() {
        on_each(limit, |limiter, _| {
            let reservation = limiter.reserve(80).now().unwrap();
            limiter.reset();
            assert!(limiter.check(100).is_allowed());
            reservation.cancel();
            assert_eq!(limiter.remaining(), 0);
        });
    }
}

#[test]
fn an_unsettled_reservation_stays_charged_and_the_largest_cost_is_no_panic() {
    for limit in hundred_a_minute() {
        on_each(limit, |limiter, _| {
            drop(limiter.reserve(30).now().unwrap());
            assert_eq!(limiter.remaining(), 70);
            limiter.reserve(0).now().unwrap().settle(u64::MAX);
            assert!(limiter.acquire(1).timeout(ms(59_000)).blocking().is_err());
        });
    }
}

#[test]
fn a_refund_goes_to_those_who_wait() {
    for limit in hundred_a_minute() {
        on_each(limit, |limiter, time| {
            let reservation = limiter.reserve(100).now().unwrap();
            let mut tasks = limiter.line_up([40, 40]);
            reservation.settle(20);
            run_out(&mut tasks, time);
            assert_eq!(waits(&tasks), [0, 0]);
        });
    }
}

#[test]
fn reservations_wait_in_line_and_all_the_limits_are_settled() {
    on_each(["100/min", "1000/h"], |limiter, time| {
        let mut tasks = [60; 2].map(|cost| Task::start(limiter.reserve(cost)));
        time.advance(ms(5));
        tasks[0].take().settle(40);
        run(&mut tasks);
        let second = tasks[1].take();
        assert_eq!(second.waited(), ms(5));
        second.settle(910);
        time.advance(ms(60_000));
        assert_eq!(limiter.remaining(), 50);
    });
}

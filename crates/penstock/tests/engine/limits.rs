//! Limits as people write them.

use std::time::Duration;

use penstock::Algorithm::{FixedWindow, LeakyBucket, SlidingWindow, TokenBucket};
use penstock::{IntoLimits, Limit, Rate, Slices, parse_count, parse_duration};
use proptest::prelude::*;

use crate::{seconds, seeded};

#[test]
fn ordinary_spellings_mean_the_same() {
    for (clean, spellings) in [
        (
            "10/s",
            &["10r/s", "10 req/sec", "10 RPS", "10qps", "10/1s", "10次/秒", "10/1000ms", "10.0/s"]
                [..],
        ),
        (
            "100/min",
            &[
                "100 per minute",
                "100 / Minute",
                " 100/M ",
                "100r/m",
                "100次/分钟",
                "１００／分钟",
                "100/60s",
                "100\u{a0}/\u{a0}min",
            ],
        ),
        (
            "10000/day",
            &[
                "10,000/day",
                "10_000/d",
                "10 000 requests per day",
                "10k/24h",
                "1万次/天",
                "10'000/Day",
            ],
        ),
        ("5/10s", &["5 per 10 seconds", "5 every 10s", "5/10 s"]),
        ("0.2/s", &[".2/s", "0.200/s"]),
        ("3/90min", &["3/1.5h"]),
        ("1/week", &["1/7days"]),
        ("1000/month", &["1000/mo", "1000次/月"]),
    ] {
        for spelling in spellings {
            assert_eq!(spelling.parse::<Rate>().unwrap().to_string(), clean, "{spelling}");
        }
    }
    assert_eq!(parse_count("10,000"), Ok(10_000));
    assert_eq!(parse_duration("1.5 Min"), Ok(seconds(90)));
}

#[test]
fn a_wrong_or_ambiguous_rate_says_why() {
    for (text, why) in [
        ("100", "a count and a period"),
        ("-1/s", "negative"),
        ("1/-1s", "negative"),
        ("NaN/s", "begin with a number"),
        ("1,5/s", "fraction with a point"),
        ("10.000/day", "`10000` or `10`"),
        ("10/fortnight", "units"),
        ("10M/day", "a count and a period"),
        ("1/0s", "above zero"),
        ("1/1ns", "microsecond"),
        ("1/11years", "10 years"),
        ("0.0000001/s", "six decimal places"),
        ("99999999999999999999/s", "1000000000000000"),
    ] {
        let error = text.into_limits().unwrap_err().to_string();
        assert!(error.contains(why), "{text}: {error}");
    }
    assert!(
        parse_duration("3").is_err() && parse_duration("s").is_err() && parse_count("1.5").is_err()
    );
}

#[test]
fn options_choose_the_algorithm() {
    for (limit, expected) in [
        (Limit::of("100/min"), &[(SlidingWindow, 100)][..]),
        (Limit::of("1.5/s"), &[(SlidingWindow, 3)]),
        (Limit::of("1.5/s").algorithm(TokenBucket), &[(TokenBucket, 2)]),
        (Limit::of("101/s").warm_up(seconds(3)).queue(5), &[(TokenBucket, 11)]),
        (Limit::of("10/s").queue(5), &[(LeakyBucket, 1)]),
        (Limit::of("10/s").time_zone("UTC"), &[(FixedWindow, 10)]),
        (
            Limit::of("500/h").and("10/s").and("9000/month").burst(20),
            &[(SlidingWindow, 500), (TokenBucket, 20), (FixedWindow, 9000)],
        ),
        (
            Limit::of("10/s").and("500/h").algorithm(LeakyBucket).queue(5),
            &[(LeakyBucket, 1), (TokenBucket, 500)],
        ),
    ] {
        let limits = limit.build().unwrap();
        assert_eq!(
            limits.iter().map(|limit| (limit.algorithm(), limit.capacity())).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_wrong_option_is_named() {
    let limit = || Limit::of("10/s");
    for (limit, field) in [
        (limit().algorithm(FixedWindow).burst(5), "burst"),
        (limit().algorithm(LeakyBucket).queue(1).burst(5), "burst"),
        (limit().algorithm(LeakyBucket), "queue"),
        (limit().burst(0), "burst"),
        (limit().burst(u64::MAX), "burst"),
        (limit().queue(u64::MAX), "queue"),
        (limit().warm_up(Duration::ZERO), "warm_up"),
        (limit().warm_up(Duration::from_nanos(1)), "warm_up"),
        (limit().warm_up(Duration::MAX), "warm_up"),
        (limit().burst(5).slices(Slices::Exact), "slices"),
        (limit().slices(Slices::Count(0)), "slices"),
        (limit().burst(5).time_zone("UTC"), "time_zone"),
        (limit().time_zone("Mars/Olympus"), "time_zone"),
        (limit().and("20/1000ms"), "limit"),
        (Limit::of("10/month").burst(5), "limit"),
    ] {
        assert_eq!(limit.build().unwrap_err().field(), field, "{limit:?}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_text_is_a_rate_that_prints_as_itself_or_an_error(text in "[0-9.,_ k-]{0,8}(/| per |次/|r/|é)?[0-9., ]{0,5}(s|min|us|month|y|天|ß)?") {
        if let Ok(rate) = text.parse::<Rate>() {
            prop_assert_eq!(rate.to_string().parse(), Ok(rate));
            prop_assert!(rate.into_limits().is_err() || rate.period().length() > Duration::ZERO);
        }
    }
}

//! Where fixed windows end.

use std::time::Duration;

use jiff::Timestamp;
use penstock::{Limit, Limiter, ManualClock};

#[test]
fn windows_follow_the_clocks_of_their_time_zone() {
    for (rate, zone, now, ends) in [
        ("1/min", "UTC", "2027-01-01T10:00:59.999999Z", "2027-01-01T10:01:00Z"),
        ("0.2/s", "UTC", "2027-01-01T10:00:06Z", "2027-01-01T10:00:10Z"),
        ("1/h", "Asia/Kolkata", "2027-01-01T10:00:00Z", "2027-01-01T10:30:00Z"),
        ("1/day", "asia/shanghai", "2027-01-01T16:00:00Z", "2027-01-02T16:00:00Z"),
        ("1/week", "UTC", "2027-01-02T12:00:00Z", "2027-01-04T00:00:00Z"),
        ("1/week", "America/New_York", "2027-01-04T04:00:00Z", "2027-01-04T05:00:00Z"),
        ("1/month", "UTC", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"),
        ("1/month", "Asia/Tokyo", "2027-12-31T14:00:00Z", "2027-12-31T15:00:00Z"),
        ("1/3months", "UTC", "2027-05-10T00:00:00Z", "2027-07-01T00:00:00Z"),
        ("1/year", "UTC", "2027-05-10T00:00:00Z", "2028-01-01T00:00:00Z"),
        ("1/day", "America/Los_Angeles", "1970-01-01T00:00:00Z", "1970-01-01T08:00:00Z"),
        // Days of 23 and 25 hours, and the hour that comes twice.
        ("1/day", "Europe/Berlin", "2026-03-28T23:00:00Z", "2026-03-29T22:00:00Z"),
        ("1/day", "Europe/Berlin", "2026-10-24T22:00:00Z", "2026-10-25T23:00:00Z"),
        ("1/6h", "Europe/Berlin", "2026-10-24T22:00:00Z", "2026-10-25T05:00:00Z"),
        ("1/h", "Europe/Berlin", "2026-10-25T00:30:00Z", "2026-10-25T01:00:00Z"),
        // A day with no midnight.
        ("1/day", "America/Sao_Paulo", "2018-11-03T12:00:00Z", "2018-11-04T03:00:00Z"),
    ] {
        let unix = |text: &str| {
            Duration::try_from(text.parse::<Timestamp>().unwrap().as_duration()).unwrap()
        };
        let time = ManualClock::at(unix(now));
        let limiter = Limiter::with_clock(Limit::of(rate).time_zone(zone), time.clock()).unwrap();
        assert!(limiter.check().is_allowed());
        assert_eq!(
            limiter.check().retry_after(),
            Some(unix(ends) - unix(now)),
            "{rate} in {zone} at {now}"
        );
        time.set(unix(ends));
        assert!(limiter.check().is_allowed());
    }
}

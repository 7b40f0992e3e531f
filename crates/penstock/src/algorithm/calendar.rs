//! Where fixed windows end.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};

use super::CEILING;
use crate::limit::DAY;
use crate::{LimitError, Period};

const HOUR: i64 = 3_600_000_000;
/// The epoch was a Thursday, and weeks begin on Monday.
const THURSDAY: i64 = 3 * DAY as i64;

/// Divides time into periods by the clocks of one time zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    period: Period,
    zone: TimeZone,
}

impl Calendar {
    pub(crate) fn new(period: Period, time_zone: Option<&str>) -> Result<Self, LimitError> {
        let unknown = |name: &str| {
            let why = format!(
                "unknown time zone `{}`: use a name such as `Asia/Shanghai` or `UTC`",
                name.escape_debug()
            );
            LimitError::new("time_zone", why)
        };
        let named = |name| {
            TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| unknown(name))
        };
        Ok(Self { period, zone: time_zone.map_or(Ok(TimeZone::UTC), named)? })
    }

    /// The length of a window.
    pub fn period(&self) -> Period {
        self.period
    }

    pub(crate) fn time_zone(&self) -> Option<&str> {
        self.zone.iana_name()
    }

    /// The end of the window that holds `time`, which is the start of the next.
    pub fn end_of(&self, time: u64) -> u64 {
        // The calendar reaches the year 9999, far past any clock here.
        self.next_boundary(time.min(CEILING) as i64)
            .map_or(CEILING, |end| (end as u64).min(CEILING))
    }

    fn next_boundary(&self, time: i64) -> Result<i64, jiff::Error> {
        let instant = Timestamp::from_microsecond(time)?;
        let offset = i64::from(self.zone.to_offset(instant).seconds()) * 1_000_000;
        let local_end = match self.period {
            Period::Micros(length) => {
                let shift = if length.is_multiple_of(7 * DAY) { THURSDAY } else { 0 };
                let end = next_multiple(time + offset + shift, length as i64) - shift;
                // A short window keeps its length when the clocks change.
                if length as i64 <= HOUR {
                    return Ok(end - offset);
                }
                Offset::UTC.to_datetime(Timestamp::from_microsecond(end)?)
            }
            Period::Months(months) => {
                let today = self.zone.to_datetime(instant);
                let month = next_multiple(
                    i64::from(today.year()) * 12 + i64::from(today.month()) - 1,
                    months as i64,
                );
                Date::new((month / 12) as i16, (month % 12 + 1) as i8, 1)?.into()
            }
        };
        // Where the clocks show that time twice, take the first that is still to come.
        let end = self.zone.to_ambiguous_timestamp(local_end);
        let first = end.compatible()?;
        Ok(if first > instant { first } else { end.later()? }.as_microsecond())
    }
}

fn next_multiple(value: i64, of: i64) -> i64 {
    (value.div_euclid(of) + 1) * of
}

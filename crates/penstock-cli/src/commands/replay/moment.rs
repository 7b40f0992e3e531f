//! Times and spans of a replay, in microseconds.

use std::fmt;
use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

pub(super) const SECOND: u64 = 1_000_000;

/// Since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(pub(super) u64);

/// In JSON, milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span(pub(super) u64);

impl Moment {
    /// Reads Unix seconds or RFC 3339 from the field `name`.
    pub(super) fn parse(name: &str, text: &str) -> anyhow::Result<Self> {
        let micros = match text.parse::<f64>() {
            Ok(seconds) if seconds.is_finite() => (seconds * 1e6).round() as i64,
            _ => match text.parse::<Timestamp>() {
                Ok(time) => time.as_microsecond(),
                Err(_) => bail!(
                    "`{name}` must be Unix seconds, or a date and time with its offset such as \
                     2027-01-02T08:00:00Z"
                ),
            },
        };
        Self::checked(name, micros)
    }

    pub(super) fn checked(name: &str, micros: i64) -> anyhow::Result<Self> {
        /// In the year 2106. Below it, a float holds a time to the microsecond.
        const LATEST: i64 = u32::MAX as i64 * SECOND as i64;
        ensure!(
            (0..=LATEST).contains(&micros),
            "`{name}` must lie from 1970 to 2105, in seconds and not milliseconds"
        );
        Ok(Self(micros as u64))
    }

    fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0 as i64).unwrap_or(Timestamp::MAX)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().strftime("%F %T").fmt(f)
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.timestamp())
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl fmt::Display for Span {
    /// In the largest unit that divides it, or else in seconds.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(86_400 * SECOND, "d"), (3600 * SECOND, "h"), (60 * SECOND, "min")];
        match units.into_iter().find(|&(unit, _)| self.0 >= unit && self.0.is_multiple_of(unit)) {
            Some((unit, name)) => write!(f, "{} {name}", self.0 / unit),
            None if (1..SECOND).contains(&self.0) => write!(f, "{} ms", self.0 as f64 / 1e3),
            None => write!(f, "{} s", (self.0 / 1000) as f64 / 1e3),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.is_multiple_of(1000) {
            true => serializer.serialize_u64(self.0 / 1000),
            false => serializer.serialize_f64(self.0 as f64 / 1e3),
        }
    }
}

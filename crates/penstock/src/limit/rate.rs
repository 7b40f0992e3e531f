//! A count per period, held exactly.

use std::fmt;
use std::time::Duration;

pub(crate) const DAY: u64 = 86_400_000_000;

/// A count per period, such as `100/min`, `5/10s` or `0.2/s`.
///
/// ```
/// let rate: penstock::Rate = "10,000 per Day".parse()?;
/// assert_eq!(rate.to_string(), "10000/day");
/// # Ok::<(), penstock::LimitError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    count: Count,
    period: Period,
}

impl Rate {
    /// `count` in every `period`, taken to the microsecond. Building a limit checks both.
    pub fn new(count: u64, period: Duration) -> Self {
        Self::of(Count::whole(count), Period::Micros(crate::clock::micros(period)))
    }

    /// A rate whose count may be fractional and whose period may be in months.
    pub fn of(count: Count, period: Period) -> Self {
        Self { count, period }
    }

    /// How many.
    pub fn count(&self) -> Count {
        self.count
    }

    /// In how long.
    pub fn period(&self) -> Period {
        self.period
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.in_units() {
            (1, unit) => write!(f, "{}/{unit}", self.count),
            _ => write!(f, "{}/{}", self.count, self.period),
        }
    }
}

/// A decimal number of permits, with at most six places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Count {
    pub(crate) units: u64,
    pub(crate) decimals: u8,
}

impl Count {
    /// The most digits that a count, a burst or a queue may have, read as one whole number.
    pub const MAX: u64 = 1_000_000_000_000_000;

    /// A whole number of permits.
    pub const fn whole(count: u64) -> Self {
        Self { units: count, decimals: 0 }
    }

    /// `units` divided by ten to the power `decimals`. `None` if that needs more than six places.
    pub fn decimal(mut units: u64, mut decimals: u8) -> Option<Self> {
        while decimals > 0 && units.is_multiple_of(10) {
            (units, decimals) = (units / 10, decimals - 1);
        }
        (decimals <= 6).then_some(Self { units, decimals })
    }

    /// The digits without the point, and how many of them follow it.
    pub fn digits(&self) -> (u64, u8) {
        (self.units, self.decimals)
    }

    /// The count, rounded up.
    pub fn ceil(&self) -> u64 {
        self.units.div_ceil(self.denominator())
    }

    pub(crate) fn denominator(&self) -> u64 {
        10_u64.pow(self.decimals.into())
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, fraction) = (self.units / self.denominator(), self.units % self.denominator());
        match usize::from(self.decimals) {
            0 => write!(f, "{whole}"),
            places => write!(f, "{whole}.{fraction:0places$}"),
        }
    }
}

/// The time in a [`Rate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    /// This many microseconds.
    Micros(u64),
    /// This many calendar months.
    Months(u64),
}

impl Period {
    /// How long it is, counting 30 days to a month.
    pub fn length(&self) -> Duration {
        Duration::from_micros(self.micros())
    }

    /// The period in the largest unit that divides it.
    pub fn in_units(&self) -> (u64, Unit) {
        use Unit::{Day, Hour, Microsecond, Millisecond, Minute, Second, Week};
        let Self::Micros(micros) = *self else {
            return (self.micros() / Unit::Month.micros(), Unit::Month);
        };
        let divides = |unit: &Unit| micros >= unit.micros() && micros.is_multiple_of(unit.micros());
        let unit = [Week, Day, Hour, Minute, Second, Millisecond]
            .into_iter()
            .find(divides)
            .unwrap_or(Microsecond);
        (micros / unit.micros(), unit)
    }

    pub(crate) fn micros(&self) -> u64 {
        match *self {
            Self::Micros(micros) => micros,
            Self::Months(months) => months.saturating_mul(Unit::Month.micros()),
        }
    }

    pub(crate) fn times(&self, factor: u64) -> Self {
        match *self {
            Self::Micros(micros) => Self::Micros(micros.saturating_mul(factor)),
            Self::Months(months) => Self::Months(months.saturating_mul(factor)),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (amount, unit) = self.in_units();
        write!(f, "{amount}{unit}")
    }
}

/// A unit of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
}

impl Unit {
    /// Its name in Chinese, as in `10次/分钟`.
    pub fn in_chinese(self) -> &'static str {
        match self {
            Self::Microsecond => "微秒",
            Self::Millisecond => "毫秒",
            Self::Second => "秒",
            Self::Minute => "分钟",
            Self::Hour => "小时",
            Self::Day => "天",
            Self::Week => "周",
            Self::Month => "月",
        }
    }

    pub(crate) fn micros(self) -> u64 {
        match self {
            Self::Microsecond => 1,
            Self::Millisecond => 1_000,
            Self::Second => 1_000_000,
            Self::Minute => 60_000_000,
            Self::Hour => 3_600_000_000,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Microsecond => "us",
            Self::Millisecond => "ms",
            Self::Second => "s",
            Self::Minute => "min",
            Self::Hour => "h",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        })
    }
}

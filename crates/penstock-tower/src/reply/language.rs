//! The languages of a refusal, and what it says in each.

use http::header::{ACCEPT_LANGUAGE, HeaderMap};
use penstock::{Limit, Unit};

/// A language that Penstock speaks to end users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Language {
    /// For everyone who does not prefer Chinese.
    #[default]
    English,
    /// Simplified Chinese.
    Chinese,
}

impl Language {
    /// The one that a request's `Accept-Language` ranks higher.
    pub fn preferred(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(ACCEPT_LANGUAGE).into_iter();
        let ranges = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
        let ranges = ranges.filter_map(|range| str::from_utf8(range).ok());
        let better =
            |best: (Self, f32), next: (Self, f32)| if next.1 > best.1 { next } else { best };
        ranges.filter_map(Self::with_weight).fold((Self::English, 0.0), better).0
    }

    /// Its tag: `en` or `zh`.
    pub fn tag(self) -> &'static str {
        self.choose("en", "zh")
    }

    /// Reads a range such as `zh-CN;q=0.9`.
    fn with_weight(range: &str) -> Option<(Self, f32)> {
        let primary = range.split(['-', '_', ';']).next()?.trim();
        let is_named = |language: &Self| primary.eq_ignore_ascii_case(language.tag());
        let language = [Self::English, Self::Chinese].into_iter().find(is_named)?;
        let weight = range.split_once('=').map_or(Ok(1.0), |(_, weight)| weight.trim().parse());
        Some((language, weight.ok().filter(|weight| *weight <= 1.0)?))
    }

    /// Whichever of the two is in this language.
    pub fn choose<T>(self, english: T, chinese: T) -> T {
        match self {
            Self::English => english,
            Self::Chinese => chinese,
        }
    }

    pub(super) fn describe(self, limit: &Limit) -> String {
        match (self, limit.rate()) {
            (Self::English, _) => limit.to_string(),
            (Self::Chinese, None) => format!("同时{}个请求", limit.capacity()),
            (Self::Chinese, Some(rate)) => match rate.period().in_units() {
                (1, unit) => format!("{}次/{}", rate.count(), unit.in_chinese()),
                (months, Unit::Month) => format!("{}次/{months}个月", rate.count()),
                (amount, unit) => format!("{}次/{amount}{}", rate.count(), unit.in_chinese()),
            },
        }
    }

    /// Says when to come back, in a unit that suits the wait and never too early.
    pub(super) fn advise(self, seconds: u64) -> String {
        let (amount, english, unit) = match seconds {
            0..120 => (seconds, "second", Unit::Second),
            120..7_200 => (seconds.div_ceil(60), "minute", Unit::Minute),
            7_200..172_800 => (seconds.div_ceil(3_600), "hour", Unit::Hour),
            _ => (seconds.div_ceil(86_400), "day", Unit::Day),
        };
        match self {
            Self::English if amount == 1 => format!("Try again in 1 {english}."),
            Self::English => format!("Try again in {amount} {english}s."),
            Self::Chinese => format!("请在{amount}{}后重试", unit.in_chinese()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Language::{Chinese, English};
    use super::*;

    #[test]
    fn the_higher_weight_wins_and_then_the_first_named() {
        for (line, expected) in [
            ("zh-CN,zh;q=0.9,en;q=0.8", Chinese),
            ("en-US,en;q=0.9,zh;q=0.8", English),
            ("en;q=0.5, ZH-hant ; q=0.6", Chinese),
            ("fr, zh_TW, en", Chinese),
            ("zh;q=0", English),
            ("zh;q=NaN, zhx, ;=,", English),
            ("*", English),
        ] {
            let headers = HeaderMap::from_iter([(ACCEPT_LANGUAGE, line.parse().unwrap())]);
            assert_eq!(Language::preferred(&headers), expected, "{line}");
        }
    }

    #[test]
    fn limits_and_waits_read_naturally() {
        let chinese = |rate| Chinese.describe(&Limit::of(rate).build().unwrap()[0]);
        assert_eq!(chinese("10/min"), "10次/分钟");
        assert_eq!(chinese("5/10s"), "5次/10秒");
        assert_eq!(chinese("9/3month"), "9次/3个月");
        assert_eq!(English.advise(1), "Try again in 1 second.");
        assert_eq!(English.advise(121), "Try again in 3 minutes.");
        assert_eq!(Chinese.advise(86_400), "请在24小时后重试");
    }
}

//! Rates, counts and durations as people write them.

use std::str::FromStr;
use std::time::Duration;

use super::{Count, LimitError, Period, Rate, Unit};

/// What may stand between a rate's count and its period.
const NOUNS: [&str; 14] = [
    "",
    "r",
    "req",
    "reqs",
    "request",
    "requests",
    "call",
    "calls",
    "token",
    "tokens",
    "times",
    "次",
    "个",
    "个请求",
];

impl FromStr for Rate {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        rate(&plain(text)).map_err(|why| refusal(text, "a rate", &why))
    }
}

/// Reads a duration such as `3s`, `500ms` or `1.5 min`.
pub fn parse_duration(text: &str) -> Result<Duration, LimitError> {
    let duration = |text: &str| match period(text)? {
        _ if split_number(text).0.is_empty() => {
            Err("write a number and a unit, like `3s`".to_owned())
        }
        Period::Months(_) => Err("months differ in length, so write it in days".to_owned()),
        period => Ok(period.length()),
    };
    duration(&plain(text)).map_err(|why| refusal(text, "a duration", &why))
}

/// Reads a whole number such as `20`, `10,000` or `10k`.
pub fn parse_count(text: &str) -> Result<u64, LimitError> {
    let whole = |text: &str| match count(text)? {
        (Count { units, decimals: 0 }, "") => Ok(units),
        _ => Err("write it like `20`".to_owned()),
    };
    whole(&plain(text)).map_err(|why| refusal(text, "a whole number", &why))
}

fn refusal(text: &str, kind: &str, why: &str) -> LimitError {
    let shown: String = text.trim().chars().take(60).collect();
    LimitError::new("limit", format!("`{}` is not {kind}: {why}", shown.escape_debug()))
}

/// Lower case, with the full-width forms of a Chinese keyboard and all spaces in ASCII.
fn plain(text: &str) -> String {
    let ascii = |c: char| match c {
        '\u{ff01}'..='\u{ff5e}' => char::from((c as u32 - 0xfee0) as u8),
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    text.trim().chars().map(ascii).collect::<String>().to_lowercase()
}

fn rate(text: &str) -> Result<Rate, String> {
    let (count, rest) = count(text)?;
    let rest = match rest {
        "rps" | "qps" | "tps" => "/s",
        "rpm" | "qpm" | "tpm" => "/min",
        _ => rest,
    };
    match ["/", "per ", "every ", "每"].into_iter().find_map(|separator| rest.split_once(separator))
    {
        Some((noun, rest)) if NOUNS.contains(&noun.trim()) => {
            Ok(Rate::of(count, period(rest.trim())?))
        }
        _ => Err("write a count and a period, like `100/min` or `5/10s`".to_owned()),
    }
}

/// The count that `text` begins with, and what follows it.
fn count(text: &str) -> Result<(Count, &str), String> {
    let (digits, rest) = split_number(text);
    if digits.is_empty() {
        let why = if text.starts_with('-') {
            "it cannot be negative"
        } else {
            "it must begin with a number"
        };
        return Err(why.to_owned());
    }
    let count = number(digits)?;
    let multiples = [("k", 1_000), ("万", 10_000)];
    let (rest, factor) = multiples
        .into_iter()
        .find_map(|(name, n)| Some((rest.strip_prefix(name)?, n)))
        .unwrap_or((rest, 1));
    let units = count.units.checked_mul(factor).filter(|&units| units <= Count::MAX);
    let count = units.and_then(|units| Count::decimal(units, count.decimals));
    Ok((count.ok_or_else(|| format!("the most is {}", Count::MAX))?, rest.trim()))
}

fn period(text: &str) -> Result<Period, String> {
    let (digits, name) = split_number(text);
    let amount = if digits.is_empty() { Count::whole(1) } else { number(digits)? };
    let (unit, multiple) = match name.trim_end_matches('.') {
        "us" | "µs" | "μs" | "microsecond" | "microseconds" | "微秒" => (Unit::Microsecond, 1),
        "ms" | "msec" | "millisecond" | "milliseconds" | "毫秒" => (Unit::Millisecond, 1),
        "s" | "sec" | "secs" | "second" | "seconds" | "秒" | "秒钟" => (Unit::Second, 1),
        "m" | "min" | "mins" | "minute" | "minutes" | "分" | "分钟" => (Unit::Minute, 1),
        "h" | "hr" | "hrs" | "hour" | "hours" | "时" | "小时" => (Unit::Hour, 1),
        "d" | "day" | "days" | "天" | "日" => (Unit::Day, 1),
        "w" | "wk" | "week" | "weeks" | "周" | "星期" => (Unit::Week, 1),
        "mo" | "month" | "months" | "月" | "个月" => (Unit::Month, 1),
        "y" | "yr" | "year" | "years" | "年" => (Unit::Month, 12),
        "ns" | "nanosecond" | "nanoseconds" => {
            return Err("the smallest unit is the microsecond, `us`".to_owned());
        }
        _ if name.starts_with('-') => return Err("time cannot be negative".to_owned()),
        _ => {
            return Err(
                "the time needs one of the units ms, s, min, h, day, week and month".to_owned()
            );
        }
    };
    let size = if unit == Unit::Month { multiple } else { unit.micros() };
    let (total, denominator) =
        (u128::from(amount.units) * u128::from(size), u128::from(amount.denominator()));
    match (u64::try_from(total / denominator), total % denominator, unit) {
        (Err(_), _, _) => Err("the time is too long".to_owned()),
        (Ok(months), 0, Unit::Month) => Ok(Period::Months(months)),
        (Ok(micros), 0, _) => Ok(Period::Micros(micros)),
        (_, _, Unit::Month) => Err("months must be whole".to_owned()),
        _ => Err("the time must be a whole number of microseconds".to_owned()),
    }
}

const GROUP_MARKS: [char; 4] = [',', '_', '\'', ' '];

fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !(c.is_ascii_digit() || c == '.' || GROUP_MARKS.contains(&c)));
    let (digits, rest) = text.split_at(end.unwrap_or(text.len()));
    (digits.trim(), rest)
}

fn number(text: &str) -> Result<Count, String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let grouped = whole.contains(GROUP_MARKS);
    let may_lead_groups =
        |digits: &str| (1..=3).contains(&digits.len()) && !digits.starts_with('0');
    let mut groups = whole.split(GROUP_MARKS);
    let in_thousands =
        groups.next().is_some_and(may_lead_groups) && groups.all(|group| group.len() == 3);
    if grouped && !in_thousands || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(
            "write a fraction with a point, like `1.5`, and thousands like `10000` or `10,000`"
                .to_owned(),
        );
    }
    // Nobody needs the last zero of `10.000` or `2.500`, unless the point separates thousands.
    if may_lead_groups(whole) && fraction.len() == 3 && fraction.ends_with('0') {
        let short = text.trim_end_matches('0').trim_end_matches('.');
        return Err(format!(
            "`{text}` can be read two ways, so write `{whole}{fraction}` or `{short}`"
        ));
    }
    let fraction = fraction.trim_end_matches('0');
    let digits: String =
        whole.chars().filter(char::is_ascii_digit).chain(fraction.chars()).collect();
    let units =
        digits.parse().map_err(|_| format!("the number must be from 0 to {}", Count::MAX))?;
    let count =
        u8::try_from(fraction.len()).ok().and_then(|decimals| Count::decimal(units, decimals));
    count.ok_or_else(|| "it has more than six decimal places".to_owned())
}

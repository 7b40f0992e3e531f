//! A line of recorded traffic in JSON: a check request plus `time`, and perhaps `status`.

use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use penstock_policy::CheckRequest;

/// In the year 2106. Below it, a float holds a time to the microsecond.
const LATEST_SECOND: f64 = u32::MAX as f64;

pub(super) struct Record<'a> {
    /// Since the Unix epoch.
    pub(super) time: Duration,
    pub(super) request: CheckRequest<'a>,
    /// How the request was answered, for `count_status`.
    pub(super) status: Option<u16>,
}

pub(super) fn parse(line: &[u8]) -> anyhow::Result<Record<'_>> {
    let (mut time, mut status) = (None, None);
    let request = CheckRequest::parse_with(line, |name, json| {
        match name {
            "time" => time = Some(json.trim_matches('"').trim()),
            "status" if json != "null" => status = Some(json.trim_matches('"')),
            // A log has many other fields, but these would change a decision if they were lost.
            _ => return !matches!(&*name.to_lowercase().replace('_', ""), "cost" | "maxwaitms"),
        }
        true
    })?;
    Ok(Record {
        time: parse_time(time.context("missing field `time`")?)?,
        request,
        status: status.map(str::parse).transpose().context("`status` must be an HTTP status")?,
    })
}

fn parse_time(text: &str) -> anyhow::Result<Duration> {
    let seconds = match text.parse::<f64>() {
        Ok(seconds) => seconds,
        Err(_) => match text.parse::<Timestamp>() {
            Ok(time) => time.as_microsecond() as f64 / 1e6,
            Err(_) => bail!(
                "`time` must be Unix seconds, or a date and time with its offset such as \
                 2027-01-02T08:00:00Z, not {text:.60}"
            ),
        },
    };
    if !(0.0..=LATEST_SECOND).contains(&seconds) {
        bail!("`time` must lie from 1970 to 2105, in seconds and not milliseconds, not {text:.60}");
    }
    Ok(Duration::from_micros((seconds * 1e6).round() as u64))
}

//! The JSON access logs of Caddy and Traefik.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use anyhow::Context;
use jiff::SignedDuration;
use penstock_tower::wire::parse_node;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::access::{Access, Text};
use super::{Line, Options, parse_status};
use crate::commands::replay::moment::{Moment, SECOND};

/// What both write in place of a header that they keep to themselves.
const REDACTED: &[u8] = b"REDACTED";

/// What a whole number means in Caddy's `duration`.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum DurationUnit {
    #[value(name = "s", aliases = ["second", "seconds"])]
    Seconds,
    #[value(name = "ms", aliases = ["milli", "millis"])]
    Milliseconds,
    #[value(name = "ns", aliases = ["nano", "nanos"])]
    Nanoseconds,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`duration` is a whole number, whose unit depends on Caddy's `duration_format`; \
     name it with `--caddy-duration ms`, `ns` or `s`"
)]
pub(crate) struct UnknownUnit;

/// `None` if the line is from neither.
pub(super) fn parse<'a>(
    line: &'a [u8],
    options: Options,
    access: &mut Access<'a>,
) -> Option<anyhow::Result<Line<'a>>> {
    let fields: Fields<'_> = serde_json::from_slice(line).ok()?;
    let is_access = |logger: Cow<'_, str>| logger.starts_with("http.log.access");
    let read = if fields.raw("RequestPath").is_some() {
        traefik(&fields, options.wants_headers)
    } else if fields.raw("ts").is_some()
        && fields.text("logger").is_none_or(is_access)
        && let Some(request) = fields.read("request")
    {
        caddy(&fields, &request, options)
    } else {
        let is_message = fields.raw("level").and(fields.raw("msg").or(fields.raw("message")));
        let is_message = is_message.is_some() && fields.raw("attributes").is_none();
        return is_message.then_some(Ok(Line::NoRequest("it is a message of the server's own")));
    };
    Some(read.map(|read| *access = read).map(|()| Line::Access))
}

fn caddy<'a>(
    entry: &Fields<'a>,
    request: &Fields<'a>,
    options: Options,
) -> anyhow::Result<Access<'a>> {
    // Caddy notes when the response ended, and a limiter sees the request arrive.
    let ended = Moment::parse("ts", &entry.required("ts")?)?;
    let took = entry.text("duration").map_or(Ok(0), |text| caddy_duration(&text, options))?;
    let mut access = Access {
        time: Moment(ended.0.saturating_sub(took)),
        status: status(entry, "status"),
        ip: Some(address(request, &["client_ip", "remote_ip", "remote_addr"])?),
        method: bytes(request.required("method")?),
        target: bytes(request.required("uri")?),
        host: request.text("host").map(bytes),
        ..Access::default()
    };
    let headers = options.wants_headers.then(|| request.read::<Fields<'a>>("headers")).flatten();
    for (name, values) in headers.into_iter().flat_map(|headers| headers.0) {
        for Str(value) in Vec::deserialize(values).unwrap_or_default() {
            add_header(&mut access, bytes(name.clone()), value);
        }
    }
    Ok(access)
}

/// In microseconds. Caddy writes seconds with a fraction, whole milliseconds or nanoseconds, or
/// text such as `1m2.5s`.
fn caddy_duration(text: &str, options: Options) -> anyhow::Result<u64> {
    let seconds = match text.parse::<f64>() {
        Ok(seconds) if seconds == 0.0 || seconds.fract() > 0.0 => seconds,
        Ok(whole) => match options.caddy_duration.ok_or(UnknownUnit)? {
            DurationUnit::Seconds => whole,
            DurationUnit::Milliseconds => whole / 1e3,
            DurationUnit::Nanoseconds => whole / 1e9,
        },
        Err(_) => {
            let duration = text.parse::<SignedDuration>().ok();
            duration.context("`duration` must be a number, or text such as 1m2.5s")?.as_secs_f64()
        }
    };
    Ok((seconds * SECOND as f64).round() as u64)
}

fn traefik<'a>(entry: &Fields<'a>, wants_headers: bool) -> anyhow::Result<Access<'a>> {
    let (name, time) = entry.first(&["StartUTC", "StartLocal", "time"])?;
    let mut access = Access {
        time: Moment::parse(name, &time)?,
        status: status(entry, "DownstreamStatus"),
        ip: Some(address(entry, &["ClientHost", "ClientAddr"])?),
        method: bytes(entry.required("RequestMethod")?),
        target: bytes(entry.required("RequestPath")?),
        host: entry.text("RequestHost").map(bytes),
        ..Access::default()
    };
    for (name, value) in entry.0.iter().filter(|_| wants_headers) {
        if let Some((name, value)) = name.strip_prefix("request_").zip(text(value)) {
            add_header(&mut access, name.as_bytes().to_vec().into(), value);
        }
    }
    Ok(access)
}

fn add_header<'a>(access: &mut Access<'a>, name: Text<'a>, value: Cow<'a, str>) {
    if value.as_bytes() != REDACTED {
        access.headers.push((name, bytes(value)));
    }
}

fn status(entry: &Fields<'_>, name: &str) -> Option<u16> {
    parse_status(&entry.text(name)?).filter(|&status| status > 0)
}

/// Of a list of hops the last counts, since a client can invent the others.
fn address(fields: &Fields<'_>, names: &[&str]) -> anyhow::Result<IpAddr> {
    let (name, hops) = fields.first(names)?;
    let last = hops.rsplit(',').next().and_then(|hop| parse_node(hop.trim().as_bytes()));
    last.with_context(|| format!("`{name}` is not an address"))
}

fn bytes(text: Cow<'_, str>) -> Text<'_> {
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

/// A string or a number, as text.
fn text(json: &RawValue) -> Option<Cow<'_, str>> {
    match json.get().as_bytes().first()? {
        b'"' => Str::deserialize(json).ok().map(|Str(text)| text),
        b'0'..=b'9' => Some(json.get().into()),
        _ => None,
    }
}

/// A string, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object whose values are read on demand.
struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Fields<'a> {
    fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(known, _)| known == name).map(|&(_, json)| json)
    }

    fn read<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        T::deserialize(self.raw(name)?).ok()
    }

    fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text(self.raw(name)?)
    }

    fn required(&self, name: &str) -> anyhow::Result<Cow<'a, str>> {
        self.first(&[name]).map(|(_, text)| text)
    }

    /// The first of these fields that is there.
    fn first<'n>(&self, names: &[&'n str]) -> anyhow::Result<(&'n str, Cow<'a, str>)> {
        let found = names.iter().find_map(|&name| Some((name, self.text(name)?)));
        found.with_context(|| format!("missing field `{}`", names.join("` or `")))
    }
}

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut entries: M) -> Result<Self, M::Error> {
        while let Some((Str(name), json)) = entries.next_entry()? {
            self.0.push((name, json));
        }
        Ok(self)
    }
}

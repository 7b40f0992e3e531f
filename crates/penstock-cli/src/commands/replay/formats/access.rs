//! An HTTP request as an access log remembers it.

use std::borrow::Cow;
use std::net::IpAddr;

use penstock_policy::{Attributes, Kind, Name, Values};
use penstock_tower::wire::{Proxies, cookie_values, query_values};

use crate::commands::replay::moment::Moment;

pub(super) type Text<'a> = Cow<'a, [u8]>;

#[derive(Default)]
pub(crate) struct Access<'a> {
    pub(crate) time: Moment,
    pub(crate) status: Option<u16>,
    pub(super) ip: Option<IpAddr>,
    /// What stands in place of an address in a log that looks up names.
    pub(super) client_name: Option<&'a [u8]>,
    pub(super) method: Text<'a>,
    /// The path and the query, or a whole URL.
    pub(super) target: Text<'a>,
    pub(super) host: Option<Text<'a>>,
    pub(super) headers: Vec<(Text<'a>, Text<'a>)>,
}

impl Access<'_> {
    /// If the logged address is a trusted proxy's, takes the client that it named.
    #[inline]
    pub(crate) fn look_behind(&mut self, proxies: &Proxies) {
        if let Some(peer) = self.ip.map(|ip| ip.to_canonical()).filter(|&ip| proxies.trusts(ip)) {
            self.ip = Some(proxies.client_behind(peer, self.header(proxies.header().as_str())));
        }
    }

    fn header<'s>(&'s self, name: &str) -> impl DoubleEndedIterator<Item = &'s [u8]> {
        let named =
            self.headers.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name.as_bytes()));
        named.map(|(_, value)| &**value)
    }

    fn path_and_query(&self) -> (&[u8], &[u8]) {
        let (path, query) = split_at(&self.target, b'?');
        (host_and_path(path).map_or(path, |(_, path)| path), query.get(1..).unwrap_or_default())
    }

    fn host(&self) -> Option<&[u8]> {
        let in_target = || host_and_path(split_at(&self.target, b'?').0).map(|(host, _)| host);
        self.host.as_deref().or_else(in_target)
    }
}

impl Attributes for Access<'_> {
    #[inline]
    fn values<'a>(&'a self, name: &Name, found: &mut Values<'a>) {
        let one = match name.kind() {
            Kind::Ip => self.client_name,
            Kind::Method => Some(&*self.method),
            Kind::Path => Some(self.path_and_query().0),
            Kind::Host => self.host(),
            Kind::Header if name.field() == "host" => self.host(),
            Kind::Header => return self.header(name.field()).for_each(|value| found.push(value)),
            Kind::Query => return query_values(self.path_and_query().1, name, found),
            Kind::Cookie => {
                return self.header("cookie").for_each(|line| cookie_values(line, name, found));
            }
            _ => None,
        };
        one.into_iter().for_each(|value| found.push(value));
    }

    fn ip(&self) -> Option<IpAddr> {
        self.ip
    }
}

/// The parts of a whole URL, which proxies and scanners send in place of a path.
fn host_and_path(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = url.strip_prefix(b"http://").or_else(|| url.strip_prefix(b"https://"))?;
    let (host, path) = split_at(rest, b'/');
    Some((host, if path.is_empty() { b"/" } else { path }))
}

/// The text before the first `byte`, and the rest.
#[inline]
pub(super) fn split_at(text: &[u8], byte: u8) -> (&[u8], &[u8]) {
    text.split_at(memchr::memchr(byte, text).unwrap_or(text.len()))
}

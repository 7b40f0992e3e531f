//! One request's attributes in canonical form, each worked out only when a rule asks.

use std::cell::OnceCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Attributes, Kind, Name, Path, Reading, Values, Via};
use crate::matching::PathPattern;
use crate::policy::{Standing, Tier, TierFinder};

/// How a request's path matched.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    /// The first pattern that matched, and those after it.
    pub(crate) patterns: &'a [PathPattern],
    pub(crate) path: &'a Path<'a>,
}

impl<'a> Route<'a> {
    /// Each reading of the path that matches, with the first pattern that it does.
    #[inline]
    fn matches(self) -> impl Iterator<Item = (&'a PathPattern, Reading<'a>)> {
        self.path.readings().filter_map(move |reading| {
            let fits = |it: &&PathPattern| self.path.has_one_reading() || it.matches(reading);
            Some((self.patterns.iter().find(fits)?, reading))
        })
    }
}

pub(crate) struct Facts<'a> {
    pub(crate) source: &'a dyn Attributes,
    pub(crate) via: Via,
    tiers: TierFinder<'a>,
    address: OnceCell<Option<(IpAddr, AddressKey)>>,
    path: OnceCell<Option<Path<'a>>>,
    supplied_route: OnceCell<Option<Box<Path<'a>>>>,
    standing: OnceCell<Standing>,
}

impl<'a> Facts<'a> {
    #[inline]
    pub(crate) fn new(source: &'a dyn Attributes, via: Via, tiers: TierFinder<'a>) -> Self {
        Self {
            source,
            via,
            tiers,
            address: OnceCell::new(),
            path: OnceCell::new(),
            supplied_route: OnceCell::new(),
            standing: OnceCell::new(),
        }
    }

    /// The client's whole address.
    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.address().map(|(ip, _)| *ip)
    }

    fn address(&self) -> Option<&(IpAddr, AddressKey)> {
        let find = || self.source.ip().map(|ip| (ip.to_canonical(), address_key(ip)));
        self.address.get_or_init(find).as_ref()
    }

    /// What path patterns are tried on: the path or, for `route`, a route that the caller sent.
    pub(crate) fn path(&self, name: &Name) -> Option<&Path<'a>> {
        let sent = |name| Values::of(self.source, name).0.first_mut().map(std::mem::take);
        let supplied = || sent(name).map(|route| Box::new(Path::new(route)));
        if name.kind() == Kind::Route
            && let Some(route) = self.supplied_route.get_or_init(supplied)
        {
            return Some(route);
        }
        self.path.get_or_init(|| sent(Name::path()).map(Path::new)).as_ref()
    }

    /// The request's tiers: more than one only if it carries keys that are in different tiers.
    pub(crate) fn tiers(&self) -> &[Tier] {
        self.standing.get_or_init(|| self.tiers.find(self))
    }

    /// The attribute's values, in the form in which they are compared and counted.
    #[inline]
    pub(crate) fn values<'s>(&'s self, name: &Name, route: Option<Route<'s>>) -> Values<'s> {
        let mut found = Values::default();
        match (name.kind(), route) {
            (Kind::Ip, _) if let Some((_, key)) = self.address() => found.push(key.as_slice()),
            (Kind::Via, _) => found.push(self.via.as_str().as_bytes()),
            (Kind::Tier, _) => {
                self.tiers().iter().for_each(|&tier| found.push(self.tiers.name(tier).as_bytes()));
            }
            (Kind::Param, Some(route)) => (route.matches())
                .filter_map(|(pattern, reading)| pattern.param(name.field(), reading))
                .for_each(|value| found.push(value)),
            (Kind::Route, Some(route)) => {
                route.matches().for_each(|(pattern, _)| found.push(pattern.as_str().as_bytes()));
            }
            (Kind::Path | Kind::Route, _) if let Some(path) = self.path(name) => {
                path.readings().for_each(|reading| found.push(reading.key()));
            }
            _ => {}
        }
        if found.is_empty() {
            self.source.values(name, &mut found);
            found.0.iter_mut().for_each(|value| name.canonicalise(value));
        }
        found
    }
}

/// An address as a key: a tag that no text begins with, then an IPv4 address or an IPv6 /64.
pub(crate) type AddressKey = [u8; 9];

pub(crate) fn address_key(ip: IpAddr) -> AddressKey {
    let (tag, bits) = match ip.to_canonical() {
        IpAddr::V4(ip) => (0xFE, u64::from(ip.to_bits())),
        IpAddr::V6(ip) => (0xFF, (ip.to_bits() >> 64) as u64),
    };
    let mut key = [tag; 9];
    key[1..].copy_from_slice(&bits.to_be_bytes());
    key
}

/// The address or the /64 that `key` stands for, if it is an [`AddressKey`].
pub(crate) fn show_address_key(key: &[u8]) -> Option<String> {
    let (tag, bits) = key.split_first()?;
    match (tag, u64::from_be_bytes(bits.try_into().ok()?)) {
        (0xFE, bits) => Some(Ipv4Addr::from_bits(bits as u32).to_string()),
        (0xFF, bits) => Some(format!("{}/64", Ipv6Addr::from_bits(u128::from(bits) << 64))),
        _ => None,
    }
}

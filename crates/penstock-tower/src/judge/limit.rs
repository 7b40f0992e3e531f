//! Rulings by a limit in code.

use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::request::Parts;
use penstock::{Decision, KeyedLimiter, Limit};

use super::{Hold, Judge, Key, Pass, Ruling};
use crate::layer::Setup;
use crate::reply::{Named, Quota};
use crate::{Language, Refusal};

pub(crate) struct LimitJudge {
    pub(crate) limiter: KeyedLimiter,
    pub(crate) key: Key,
}

impl Judge for LimitJudge {
    fn rule_on(&self, head: &Parts, peer: Option<SocketAddr>, setup: &Setup) -> Ruling {
        let case = Case { head, limiter: &self.limiter, setup };
        self.key.charge(&case).unwrap_or_else(|| match setup.client(head, peer) {
            Some(client) => case.charge(&subscriber(client)),
            None => Ruling::Refuse(Refusal::no_peer()),
        })
    }
}

/// A request, with all that is needed to rule on it but its key.
pub(super) struct Case<'a> {
    pub(super) head: &'a Parts,
    limiter: &'a KeyedLimiter,
    setup: &'a Setup,
}

impl Case<'_> {
    pub(super) fn charge(&self, key: &impl Hash) -> Ruling {
        let Setup { name, headers, room, .. } = self.setup;
        let answer = |limits: &[Limit], governing: usize, decision: Decision| {
            let named = |limit| Named { name, limit };
            let governing = named(&limits[governing]);
            let quota = Quota::new(*headers, decision, governing, limits.iter().map(named));
            if decision.is_allowed() {
                return Ok((quota, decision.wait()));
            }
            let language = Language::preferred(&self.head.headers);
            Err(Refusal::by_limit(governing, decision, language, quota))
        };
        match self.limiter.admit(key, room.max_wait(), answer) {
            (Ok((quota, wait)), permit) => {
                let hold = permit.map(|permit| Box::new(permit) as _);
                room.pass_after(wait, Pass { quota: Some(quota), hold })
            }
            (Err(refusal), _) => Ruling::Refuse(refusal),
        }
    }
}

impl Hold for penstock::Permit {}

/// One IPv6 subscriber can use any address in a /64.
fn subscriber(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V4(_) => client,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

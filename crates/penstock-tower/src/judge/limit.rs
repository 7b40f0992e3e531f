//! Rulings by a limit in code.

use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use penstock::KeyedLimiter;

use super::{Hold, Key, Pass, Ruling};
use crate::RequestHead;
use crate::layer::Setup;
use crate::reply::{Named, Quota};
use crate::{Language, Refusal};

#[derive(Clone)]
pub(crate) struct LimitJudge {
    pub(crate) limiter: KeyedLimiter,
    pub(crate) key: Key,
}

impl LimitJudge {
    #[inline(always)]
    pub(super) fn rule_on(
        &self,
        head: &RequestHead<'_>,
        peer: Option<&IpAddr>,
        setup: &Setup,
    ) -> Ruling {
        let case = Case { head, limiter: &self.limiter, setup };
        if let Some(ruling) = self.key.charge(&case) {
            return ruling;
        }
        match setup.client(head, peer) {
            Some(client) => case.charge(&subscriber(client)),
            None => Ruling::Refuse(Refusal::no_peer()),
        }
    }
}

/// A request, with all that is needed to rule on it but its key.
pub(super) struct Case<'a> {
    pub(super) head: &'a RequestHead<'a>,
    limiter: &'a KeyedLimiter,
    setup: &'a Setup,
}

impl Case<'_> {
    #[inline(always)]
    pub(super) fn charge(&self, key: &impl Hash) -> Ruling {
        let room = &self.setup.room;
        let (mut wait, mut refusal) = (Duration::ZERO, None);
        let (quota, permit) = self.limiter.admit(
            key,
            room.max_wait(),
            #[inline(always)]
            |limits, governing, decision| {
                let named = |limit| Named { name: &self.setup.name, limit };
                let (governing, applied) = (named(&limits[governing]), limits.iter().map(named));
                let quota = Quota::new(self.setup.headers, decision, governing, applied);
                if decision.is_allowed() {
                    wait = decision.wait();
                    return Some(quota);
                }
                let language = Language::preferred(self.head.headers);
                refusal = Some(Refusal::by_limit(governing, decision, language, quota));
                None
            },
        );
        let hold = permit.map(|permit| Box::new(permit) as _);
        match refusal {
            Some(refusal) => Ruling::Refuse(refusal),
            None => room.pass_after(wait, Pass { quota, hold }),
        }
    }
}

impl Hold for penstock::Permit {}

/// One IPv6 subscriber can use any address in a /64.
#[inline(always)]
fn subscriber(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V4(_) => client,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

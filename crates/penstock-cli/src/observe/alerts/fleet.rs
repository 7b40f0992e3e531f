//! What nodes share of an alert through Redis: its count, and whether it has been announced.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use penstock_policy::Alert;
use penstock_redis::{Error, RedisStore, Script};

/// How many seconds an alert's key outlives its period once no node looks at it.
const GRACE: u64 = 600;

static COUNT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("count.lua")));
static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));

pub(super) struct Fleet {
    store: RedisStore,
    key: String,
    lifetime: u64,
    /// How this node came to send the notice that is open, if it did.
    sent: Option<Mandate>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mandate {
    /// It was the first to record the change in Redis.
    Claimed,
    /// Redis was away, and it was the first in rank.
    Assumed,
}

impl Fleet {
    pub(super) fn new(store: &RedisStore, alert: &Alert, period_seconds: u64) -> Self {
        // An alert that is turned to something else must not inherit the count.
        let (when, rule) = (alert.trigger.as_str(), alert.trigger.rule().unwrap_or_default());
        let subject = format!(":{period_seconds}:{when}:{rule}");
        let key = store.redis().key("alert", &alert.name, &subject);
        Self { store: store.clone(), key, lifetime: period_seconds + GRACE, sent: None }
    }

    /// Adds to the newest of `slices`. Returns the fleet's count, and whether a notice is open.
    pub(super) async fn add(
        &self,
        slices: &RangeInclusive<u64>,
        amount: u64,
    ) -> Result<(u64, bool), Error> {
        let arguments = (slices.start(), slices.end(), amount, self.lifetime);
        self.store.redis().eval(&COUNT, &[&self.key], arguments).await
    }

    /// Whether this node is the one to announce the new `state`.
    pub(super) async fn claim(&mut self, state: &str, is_firing: bool) -> bool {
        let arguments = (state, self.sent.is_some(), self.lifetime);
        let mandate = match self.store.redis().eval(&CLAIM, &[&self.key], arguments).await {
            Ok(is_first) => Some(Mandate::Claimed).filter(|_| is_first),
            Err(_) => self.is_first_in_rank().then_some(Mandate::Assumed),
        };
        // Redis never heard of a notice that was sent without it.
        let owes_recovery = self.sent == Some(Mandate::Assumed);
        self.sent = mandate.filter(|_| is_firing);
        mandate.is_some() || owes_recovery
    }

    /// [`Self::claim`] for an alert that is about Redis itself, and so cannot ask it.
    pub(super) fn assume(&mut self, is_firing: bool) -> bool {
        let has_sent = self.sent.take().is_some();
        self.sent = (is_firing && self.is_first_in_rank()).then_some(Mandate::Assumed);
        has_sent || self.sent.is_some()
    }

    fn is_first_in_rank(&self) -> bool {
        self.store.member().rank == 0
    }
}

//! A count for each key.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use crate::algorithm::{Ask, Effect, Now, decide_together};
use crate::table::{Account, BATCH, DEFAULT_MAX_MEMORY, Digest, KeyHasher, Locked, Shard, Table};
use crate::{Clock, Decision, IntoLimits, Limit, LimitError, Limits, TableStats};

/// Limits each user, address or other key by itself. Clones share their usage.
///
/// A key is anything that implements [`Hash`]. Only a secretly keyed digest of it is kept, so
/// keep to one type of key: `7_u32` and `7_u64` differ, while `&str` and `String` do not.
///
/// Idle keys go away by themselves, and memory has [a maximum](KeyedLimiterBuilder::max_memory).
///
/// ```
/// let limiter = penstock::KeyedLimiter::new("1/min")?;
/// assert!(limiter.check("alice").is_allowed());
/// assert!(!limiter.check("alice").is_allowed());
/// assert!(limiter.check("bob").is_allowed());
/// # Ok::<(), penstock::LimitError>(())
/// ```
#[derive(Clone)]
pub struct KeyedLimiter(Arc<Inner>);

struct Inner {
    /// Each shard has the limits under its own lock, so that changing them costs a decision nothing.
    table: Table<Limits>,
    hasher: KeyHasher,
    clock: Clock,
}

/// The settings of a [`KeyedLimiter`].
#[derive(Clone, Debug)]
#[must_use]
pub struct KeyedLimiterBuilder {
    limits: Result<Limits, LimitError>,
    clock: Option<Clock>,
    max_memory: usize,
}

impl KeyedLimiterBuilder {
    /// The clock to read, in place of the system's.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// The most bytes that the keys may take. The default is 1 GiB.
    ///
    /// There, idle keys go first and then those that have used the least. An exhausted key stays;
    /// when nothing can go, newcomers share a few counts and their decisions are degraded.
    pub fn max_memory(self, max_memory: usize) -> Self {
        Self { max_memory, ..self }
    }

    /// Checks the limits and makes the limiter.
    pub fn build(self) -> Result<KeyedLimiter, LimitError> {
        let limits = self.limits?;
        let table = Table::new(self.max_memory, || limits.clone());
        Ok(KeyedLimiter(Arc::new(Inner {
            table,
            hasher: KeyHasher::random(),
            clock: self.clock.unwrap_or_default(),
        })))
    }
}

impl KeyedLimiter {
    /// A limiter that gives each key these limits.
    pub fn new(limits: impl IntoLimits) -> Result<Self, LimitError> {
        Self::builder(limits).build()
    }

    /// The same, with a choice of clock and memory.
    pub fn builder(limits: impl IntoLimits) -> KeyedLimiterBuilder {
        KeyedLimiterBuilder {
            limits: limits.into_limits(),
            clock: None,
            max_memory: DEFAULT_MAX_MEMORY,
        }
    }

    /// Asks for one of `key`'s permits.
    #[inline(always)]
    pub fn check<K: Hash + ?Sized>(&self, key: &K) -> Decision {
        self.check_n(key, 1)
    }

    /// Asks for `cost` permits, all or none. A cost of zero is the same as [`peek`](Self::peek).
    #[inline(always)]
    pub fn check_n<K: Hash + ?Sized>(&self, key: &K, cost: u64) -> Decision {
        self.decide(self.0.hasher.digest(key), Ask::charge(cost))
    }

    /// Says what asking for one permit would give, and charges nothing.
    pub fn peek<K: Hash + ?Sized>(&self, key: &K) -> Decision {
        self.peek_n(key, 1)
    }

    /// Says what asking for `cost` permits would give, and charges nothing.
    pub fn peek_n<K: Hash + ?Sized>(&self, key: &K, cost: u64) -> Decision {
        self.decide(self.0.hasher.digest(key), Ask::charge(cost).with(Effect::Peek))
    }

    /// Asks for one permit for each key, in order. With many keys in the limiter it is several
    /// times as fast as asking for each, since it waits for memory once.
    ///
    /// ```
    /// let limiter = penstock::KeyedLimiter::new("1/min")?;
    /// let decisions = limiter.check_batch(["alice", "bob", "alice"]);
    /// assert!(decisions[1].is_allowed() && !decisions[2].is_allowed());
    /// # Ok::<(), penstock::LimitError>(())
    /// ```
    pub fn check_batch<K: Hash>(&self, keys: impl IntoIterator<Item = K>) -> Vec<Decision> {
        self.check_batch_n(keys.into_iter().map(|key| (key, 1)))
    }

    /// [`check_batch`](Self::check_batch) with a cost beside each key.
    pub fn check_batch_n<K: Hash>(
        &self,
        requests: impl IntoIterator<Item = (K, u64)>,
    ) -> Vec<Decision> {
        let mut requests = requests.into_iter().fuse();
        let mut decisions = Vec::with_capacity(requests.size_hint().0);
        let mut chunk = [(Digest::default(), 0); BATCH];
        loop {
            let mut len = 0;
            for (entry, (key, cost)) in chunk.iter_mut().zip(&mut requests) {
                *entry = (self.0.hasher.digest(&key), cost);
                self.0.table.prefetch(entry.0);
                len += 1;
            }
            if len == 0 {
                return decisions;
            }
            let now = self.0.clock.now();
            decisions.extend(
                chunk[..len].iter().map(|&(key, cost)| self.decide_at(key, now, Ask::charge(cost))),
            );
            self.0.table.tidy(now);
        }
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.0.table.lock(0).extra.clone()
    }

    /// What it holds, and what it has had to give up.
    pub fn stats(&self) -> TableStats {
        self.0.table.stats()
    }

    #[inline(always)]
    fn decide(&self, key: Digest, ask: Ask) -> Decision {
        self.0.table.prefetch(key);
        let now = self.0.clock.now();
        self.0.table.tidy(now);
        self.decide_at(key, now, ask)
    }

    #[inline(always)]
    fn decide_at(&self, key: Digest, now: Now, ask: Ask) -> Decision {
        let Locked { extra: limits, shard } = &mut *self.0.table.lock(self.0.table.shard_of(key));
        shard.advance_to(now);
        match &**limits {
            [limit] => shard.decide(Account { key, scope: 0, limit }, ask),
            limits => decide_several(shard, key, limits, ask.detached()),
        }
    }
}

#[inline(never)]
fn decide_several(shard: &mut Shard, key: Digest, limits: &[Limit], ask: Ask) -> Decision {
    decide_together(limits, ask, |_, limit, ask| {
        shard.decide(Account { key, scope: 0, limit }, ask)
    })
}

impl fmt::Debug for KeyedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedLimiter").field("limits", &self.limits()).finish_non_exhaustive()
    }
}

//! The store that lives in this process.

use smallvec::SmallVec;

use super::{Adjustment, Claim, Key, Mode, Pending, Request, Secret, Store, StoreError};
use crate::algorithm::{Now, all_or_nothing};
use crate::table::{Account, BATCH, Shard, Table};
use crate::{Algorithm, Clock, Limit, TableStats};

/// Keeps usage in a key table. Every answer is ready at once.
#[derive(Debug)]
pub struct MemoryStore {
    table: Table<()>,
    clock: Clock,
    secret: Secret,
}

impl MemoryStore {
    /// An empty store that takes at most `max_memory` bytes.
    pub fn new(clock: Clock, max_memory: usize) -> Self {
        Self::with_secret(clock, max_memory, Secret::random())
    }

    /// An empty store whose clients are digested with `secret`.
    pub fn with_secret(clock: Clock, max_memory: usize, secret: Secret) -> Self {
        Self { table: Table::new(max_memory, || ()), clock, secret }
    }

    /// The clock that it reads.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// What it holds, and what it has had to give up.
    pub fn stats(&self) -> TableStats {
        self.table.stats()
    }

    fn decide_one(&self, request: &mut Request<'_>, mut now: Now) {
        let shard_of = |claim: &Claim<'_>| self.table.shard_of(claim.key.digest());
        let mut indexes: SmallVec<[usize; 4]> = request.claims.iter().map(shard_of).collect();
        indexes.sort_unstable();
        indexes.dedup();
        let mut locked: SmallVec<[_; 4]> =
            indexes.iter().map(|&index| self.table.lock(index)).collect();
        locked.iter_mut().for_each(|locked| now = locked.shard.advance_to(now));

        all_or_nothing(request.claims.len(), request.ask(1).effect, |index, effect| {
            let ask = request.ask(request.claims[index].cost).with(effect);
            let claim = &mut request.claims[index];
            let shard =
                &mut locked[indexes.partition_point(|&index| index < shard_of(claim))].shard;
            if request.mode == Mode::Reserve || claim.limit.algorithm() == Algorithm::Concurrency {
                (claim.decision, claim.receipt) =
                    shard.reserve(account(claim.key, claim.limit), ask);
            } else {
                claim.decision = shard.decide(account(claim.key, claim.limit), ask);
            }
            claim.decision
        });
    }

    fn with_shard(&self, key: Key, change: impl FnOnce(&mut Shard)) {
        let now = self.clock.now();
        let shard = &mut self.table.lock(self.table.shard_of(key.digest())).shard;
        shard.advance_to(now);
        change(shard);
    }
}

#[inline]
fn account(key: Key, limit: &Limit) -> Account<'_> {
    Account { key: key.digest(), scope: key.scope.0, limit }
}

impl Store for MemoryStore {
    fn secret(&self) -> Secret {
        self.secret
    }

    fn decide<'a>(&'a self, requests: &'a mut [Request<'_>]) -> Pending<'a, ()> {
        self.decide_now(requests);
        Pending::ready(())
    }

    fn decide_now(&self, requests: &mut [Request<'_>]) -> bool {
        for requests in requests.chunks_mut(BATCH) {
            requests
                .iter()
                .flat_map(|request| &request.claims)
                .for_each(|claim| self.table.prefetch(claim.key.digest()));
            let now = self.clock.now();
            requests.iter_mut().for_each(|request| self.decide_one(request, now));
            self.table.tidy(now);
        }
        true
    }

    fn adjust(&self, adjustments: &[Adjustment<'_>]) -> Pending<'static, Result<(), StoreError>> {
        for &Adjustment { key, limit, change, .. } in adjustments {
            self.with_shard(key, |shard| shard.adjust(account(key, limit), change));
        }
        Pending::ready(Ok(()))
    }

    fn reset(&self, key: Key, limits: &[Limit]) -> Pending<'static, Result<(), StoreError>> {
        self.with_shard(key, |shard| {
            limits.iter().for_each(|limit| shard.reset(account(key, limit)))
        });
        Pending::ready(Ok(()))
    }
}

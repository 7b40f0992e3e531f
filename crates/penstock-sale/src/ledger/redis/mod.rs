//! Sales on Redis. A batch is one call of a script, and all the keys of a sale share a Cluster slot.

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use penstock::Clock;
use penstock_redis::redis::{FromRedisValue, cmd};
use penstock_redis::{Redis, RedisStore, Script};

use super::{Batch, LEASE_MS, Ledger, Operation, Report, WINNERS_PAGE};
use crate::Error;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sale.lua")));

/// What follows a sale's name in each of its keys, in the order that the script takes them.
const PARTS: [&str; 7] = ["", ":orders", ":buyers", ":requests", ":queue", ":claims", ":holds"];

pub(crate) struct RedisLedger {
    redis: Redis,
    /// Sales go by Redis's clock, except in a test.
    manual_clock: Option<Clock>,
}

impl RedisLedger {
    pub(crate) fn new(store: &RedisStore) -> Self {
        let manual_clock = Some(store.clock().clone()).filter(Clock::is_manual);
        Self { redis: store.redis(), manual_clock }
    }

    fn keys(&self, sale: &str) -> [String; 7] {
        PARTS.map(|part| self.redis.key("sale", sale, part))
    }

    /// Runs a command on the set of all names.
    async fn index<T: FromRedisValue>(&self, verb: &str, sale: Option<&str>) -> Result<T, Error> {
        let key = self.redis.key("sales", "all", "");
        self.redis.run(&key, cmd(verb).arg(&key).arg(sale)).await.map_err(Error::unavailable)
    }

    /// `None` if the script had so many holds to expire that it ran none of the batch.
    async fn attempt(&self, sale: &str, batch: &Batch) -> Result<Option<String>, Error> {
        let keys = self.keys(sale);
        let keys = keys.each_ref().map(String::as_str);
        let json = serde_json::to_string(batch).map_err(Error::unavailable)?;
        let now = self.manual_clock.as_ref().map(|clock| clock.now().calendar / 1000);
        let arguments = (json, LEASE_MS, WINNERS_PAGE, now);

        let only_reads = batch.operations.iter().all(|operation| {
            matches!(
                operation,
                Operation::Get | Operation::IsRetry { .. } | Operation::Order { .. }
            )
        });
        let report = match only_reads {
            true => self.redis.eval(&SCRIPT, &keys, arguments).await,
            false => self.redis.eval_replicated(&SCRIPT, &keys, arguments).await.map(|it| it.0),
        };
        report.map_err(Error::unavailable)
    }
}

impl Ledger for RedisLedger {
    fn run<'a>(&'a self, sale: &'a str, batch: &'a Batch) -> BoxFuture<'a, Result<Report, Error>> {
        Box::pin(async move {
            // The name goes first, so that no sale exists without being listed.
            if batch.operations.iter().any(|operation| matches!(operation, Operation::Put { .. })) {
                self.index::<()>("SADD", Some(sale)).await?;
            }
            loop {
                if let Some(report) = self.attempt(sale, batch).await? {
                    return serde_json::from_str(&report).map_err(Error::unavailable);
                }
            }
        })
    }

    fn names(&self) -> BoxFuture<'_, Result<Vec<String>, Error>> {
        Box::pin(self.index("SMEMBERS", None))
    }

    fn remove<'a>(&'a self, sale: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let keys = self.keys(sale);
            let removed = self.redis.run::<()>(&keys[0], cmd("UNLINK").arg(&keys)).await;
            removed.map_err(Error::unavailable)?;
            self.index("SREM", Some(sale)).await
        })
    }
}

//! Finding out which server owns which keys: one server, a Sentinel's primary, or a Cluster's shards.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value, cmd, from_redis_value, from_redis_value_ref};
use tokio::time::sleep;

use super::sentinels::{self, Sentinel};
use super::url::Address;
use super::{Dialer, Router, SLOTS};
use crate::Error;

/// The least time between two looks, and so about how often the Sentinels are asked.
const PAUSE: Duration = Duration::from_millis(200);

/// Who owns what.
pub(super) struct Layout {
    pub(super) is_cluster: bool,
    pub(super) owners: Vec<(RangeInclusive<u16>, Address)>,
}

impl Layout {
    fn single(address: Address) -> Self {
        Self { is_cluster: false, owners: vec![(0..=SLOTS - 1, address)] }
    }
}

/// Keeps a router's map true.
pub(crate) struct Discovery {
    router: Arc<Router>,
    sentinels: Vec<Sentinel>,
    looks: usize,
}

impl Discovery {
    pub(crate) fn new(router: Arc<Router>) -> Self {
        Self { sentinels: Sentinel::all(&router.dialer), router, looks: 0 }
    }

    /// Looks again whenever there is a reason.
    pub(crate) async fn run(mut self, mut found: bool) {
        if !self.sentinels.is_empty() {
            join_all(self.sentinels.iter().map(|sentinel| self.follow(sentinel))).await;
        }
        while !found || self.router.is_cluster() {
            sleep(PAUSE).await;
            if found && self.router.problem().is_none() {
                self.router.dialer.map_is_stale.notified().await;
            }
            found = self.look().await.is_ok();
        }
    }

    pub(crate) async fn look(&mut self) -> Result<(), Error> {
        join_all(self.sentinels.iter().map(Sentinel::refresh)).await;
        let layout = match sentinels::primary(&self.sentinels) {
            Some(primary) => primary.map(Layout::single),
            None => self.ask_servers(&self.router.dialer.clone()).await,
        };
        self.router.adopt(layout)
    }

    /// Asks for ever, since a primary that has been replaced goes on answering for a while. Each
    /// Sentinel has its own pace, so that a silent one holds up no news.
    async fn follow(&self, sentinel: &Sentinel) {
        loop {
            sleep(PAUSE).await;
            sentinel.refresh().await;
            if let Some(primary) = sentinels::primary(&self.sentinels) {
                _ = self.router.adopt(primary.map(Layout::single));
            }
        }
    }

    /// Asks the connected servers in turn or, failing that, whoever first answers.
    async fn ask_servers(&mut self, dialer: &Dialer) -> Result<Layout, Error> {
        self.looks += 1;
        let connected = self.router.connected();
        if let Some((address, links)) = connected.get(self.looks % connected.len().max(1))
            && let Ok(layout) = ask_server(dialer, address, links.commands.clone()).await
        {
            return Ok(layout);
        }
        let mut addresses = self.router.addresses();
        addresses.extend(dialer.endpoint.hosts.iter().cloned());
        let answers = addresses.iter().map(|address| {
            Box::pin(async move {
                ask_server(dialer, address, dialer.dial(address, &dialer.endpoint.login).await?)
                    .await
            })
        });
        Ok(select_ok(answers).await?.0)
    }
}

async fn ask_server(
    dialer: &Dialer,
    address: &Address,
    mut connection: MultiplexedConnection,
) -> Result<Layout, Error> {
    let mode = async {
        let mut hello: HashMap<String, Value> = cmd("HELLO").query_async(&mut connection).await?;
        Ok(from_redis_value::<String>(hello.remove("mode").unwrap_or_default())?)
    };
    match dialer.within_reason(address, mode).await?.as_str() {
        "cluster" => {
            let owners = dialer.within_reason(address, slot_owners(address, connection)).await?;
            if owners.is_empty() {
                return Err(Error::Unavailable(format!("the Cluster at {address} has no slots")));
            }
            Ok(Layout { is_cluster: true, owners })
        }
        "sentinel" => Err(Error::Config(format!(
            "{address} is a Sentinel: write the URL as `redis+sentinel://{address}/NAME`"
        ))),
        _ if dialer.endpoint.hosts.len() > 1 => Err(Error::Config(format!(
            "the Redis URL names several hosts, but {address} is not in a Cluster"
        ))),
        _ => Ok(Layout::single(address.clone())),
    }
}

async fn slot_owners(
    asked: &Address,
    mut connection: MultiplexedConnection,
) -> RedisResult<Vec<(RangeInclusive<u16>, Address)>> {
    let ranges: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await?;
    let mut owners = Vec::new();
    for range in &ranges {
        if let [first, last, Value::Array(primary), ..] = &range[..]
            && let [host, port, ..] = &primary[..]
        {
            let host: Option<String> = from_redis_value_ref(host)?;
            let address = asked.neighbour(&host.unwrap_or_default(), from_redis_value_ref(port)?);
            owners.push((from_redis_value_ref(first)?..=from_redis_value_ref(last)?, address));
        }
    }
    Ok(owners)
}

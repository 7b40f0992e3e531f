//! Finding out which server owns which keys: one server, a Sentinel's primary, or a Cluster's shards.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value, cmd, from_redis_value, from_redis_value_ref};
use tokio::time::sleep;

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
    sentinels: Vec<Option<MultiplexedConnection>>,
    looks: usize,
}

impl Discovery {
    pub(crate) fn new(router: Arc<Router>) -> Self {
        Self { sentinels: vec![None; router.dialer.endpoint.hosts.len()], router, looks: 0 }
    }

    /// Looks again whenever there is a reason. Sentinels are always asked, since a primary that
    /// has been replaced goes on answering for a while.
    pub(crate) async fn run(mut self, mut found: bool) {
        let has_sentinels = self.router.dialer.endpoint.service.is_some();
        while !found || has_sentinels || self.router.is_cluster() {
            sleep(PAUSE).await;
            if found && !has_sentinels && self.router.problem().is_none() {
                self.router.dialer.map_is_stale.notified().await;
            }
            found = self.look().await.is_ok();
        }
    }

    pub(crate) async fn look(&mut self) -> Result<(), Error> {
        let dialer = self.router.dialer.clone();
        let layout = match &dialer.endpoint.service {
            Some(service) => self.ask_sentinels(&dialer, service).await,
            None => self.ask_servers(&dialer).await,
        };
        match layout {
            Ok(layout) => self.router.adopt(layout),
            Err(error) => return Err(self.router.note_lost(error)),
        }
        Ok(())
    }

    /// Believes the Sentinel that knows of the latest failover.
    async fn ask_sentinels(&mut self, dialer: &Dialer, service: &str) -> Result<Layout, Error> {
        let sentinels = dialer.endpoint.hosts.iter().zip(&mut self.sentinels);
        let answers = sentinels.map(|(address, kept)| ask_sentinel(dialer, address, kept, service));
        let answers = join_all(answers).await.into_iter();
        let latest = answers.max_by_key(|answer| answer.as_ref().ok().map(|(epoch, _)| *epoch));
        Ok(Layout::single(latest.unwrap_or_else(|| Err(no_host()))?.1))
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

/// The primary's address, and the epoch at which it became the primary.
async fn ask_sentinel(
    dialer: &Dialer,
    address: &Address,
    kept: &mut Option<MultiplexedConnection>,
    service: &str,
) -> Result<(u64, Address), Error> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => dialer.dial(address, &dialer.endpoint.sentinel_login).await?,
    };
    let ask = |question| cmd("SENTINEL").arg(question).arg(service).take();
    let answer = async {
        let primary = ask("get-master-addr-by-name").query_async(&mut connection).await?;
        let Some((host, port)) = primary else { return Ok(None) };
        let fields: HashMap<String, String> = ask("master").query_async(&mut connection).await?;
        let epoch = fields.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        Ok(Some((epoch.unwrap_or(0), Address { host, port })))
    };
    let answer = dialer.within_reason(address, answer).await?;
    *kept = Some(connection);
    answer.ok_or_else(|| {
        Error::Config(format!("the Sentinel at {address} knows no primary named `{service}`"))
    })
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

fn no_host() -> Error {
    Error::Config("the Redis URL names no host".into())
}

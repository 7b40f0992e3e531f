//! Opening connections, and what all who open them share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError, RedisResult};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Script;
use super::url::{Address, Endpoint};
use crate::Error;
use crate::health::Stats;

/// Connecting and other upkeep hold up no decision, so they get at least this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Dialer {
    pub(super) endpoint: Endpoint,
    /// The script that decides.
    pub(super) script: &'static Script,
    /// How long upkeep waits for an answer.
    pub(crate) patience: Duration,
    pub(crate) stats: Stats,
    /// Told when a server seems no longer to own its keys.
    pub(super) map_is_stale: Notify,
    /// Told when a server is back after a failure, perhaps without its data.
    pub(crate) reconnected: Notify,
    reconnections: AtomicU64,
}

impl Dialer {
    pub(crate) fn new(endpoint: Endpoint, timeout: Duration, script: &'static Script) -> Self {
        Self {
            endpoint,
            script,
            patience: timeout.max(LEAST_PATIENCE),
            stats: Stats::default(),
            map_is_stale: Notify::new(),
            reconnected: Notify::new(),
            reconnections: AtomicU64::new(0),
        }
    }

    /// How often a server has come back.
    pub(crate) fn reconnections(&self) -> u64 {
        self.reconnections.load(Relaxed)
    }

    pub(super) fn count_reconnection(&self) -> u64 {
        self.reconnected.notify_one();
        self.reconnections.fetch_add(1, Relaxed) + 1
    }

    /// Opens a connection that has no time-outs and no retries of its own.
    pub(super) async fn dial(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
    ) -> Result<MultiplexedConnection, Error> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1 << 16);
        let client = self.endpoint.client(address, login);
        let client = client.map_err(|error| Error::Config(describe(address, &error)))?;
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        self.within_reason(address, connection).await
    }

    /// Does some upkeep with the server at `address`, for no longer than is reasonable.
    pub(super) async fn within_reason<T>(
        &self,
        address: &Address,
        work: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Error> {
        let Ok(result) = timeout(self.patience, work).await else {
            return Err(Error::Unavailable(silent(address, self.patience)));
        };
        result.map_err(|error| {
            let text = describe(address, &error);
            let is_locked_out = error.kind() == ErrorKind::AuthenticationFailed
                || ["NOAUTH", "WRONGPASS", "NOPERM"].iter().any(|code| text.contains(code))
                || error.to_string().contains("switch database") && !text.contains("BUSY");
            if is_locked_out { Error::Config(text) } else { Error::Unavailable(text) }
        })
    }
}

pub(super) fn describe(address: &Address, error: &RedisError) -> String {
    match (error.code(), error.detail()) {
        (Some(code), Some(detail)) => format!("Redis at {address} answered {code} {detail}"),
        _ => format!("Redis at {address}: {error}"),
    }
}

pub(super) fn silent(address: &Address, waited: Duration) -> String {
    format!("Redis at {address} did not answer within {waited:?}")
}

//! Runs an example on a real Redis.

use std::error::Error;

use penstock_redis::RedisStore;

use crate::redis::RedisServer;
use crate::wait::{self, PATIENCE};

/// Waits until `example` succeeds on a new Redis and leaves there what `is_right` expects. An
/// example has the default time-out, which a loaded machine can miss.
#[track_caller]
pub(super) fn assert_leaves(
    example: fn(&str) -> Result<(), Box<dyn Error>>,
    is_right: impl AsyncFn(&RedisStore) -> bool,
) {
    wait::until("the example leaves what it should", || {
        let redis = RedisServer::start();
        let outcome = example(&redis.url()).inspect_err(|error| eprintln!("{error}"));
        outcome.is_ok() && pollster::block_on(is_right(&patient_store(&redis)))
    });
}

pub(super) fn patient_store(redis: &RedisServer) -> RedisStore {
    pollster::block_on(RedisStore::builder(&redis.url()).timeout(PATIENCE).connect()).unwrap()
}

//! Values that something else has written over.

use std::sync::Arc;
use std::time::Duration;

use penstock_harness::fuzz;
use penstock_harness::redis::RedisServer;
use penstock_redis::redis::cmd;

use crate::support::*;

#[test]
fn damaged_usage_neither_hangs_redis_nor_panics() {
    let (server, time) = (RedisServer::start(), noon());
    let store = Arc::new(open(patient(&server.url()).clock(time.clock())));
    for _ in 0..5 {
        time.advance(Duration::from_secs(1500));
        fuzz::use_every_form(store.clone());
    }
    let (redis, keys) = (store.redis(), usage_keys(&server));
    let get = |key: &String| block_on(redis.run::<Vec<u8>>(key, cmd("GET").arg(key))).unwrap();
    let (values, mut keys) = (keys.iter().map(get).collect::<Vec<_>>(), keys.iter().cycle());
    fuzz::damage(&values, 200, |value| {
        let key = keys.next().unwrap();
        block_on(redis.run::<()>(key, cmd("SET").arg(key).arg(value))).unwrap();
        // This outlasts the refusals that the store remembers.
        time.advance(Duration::from_millis(101));
        fuzz::use_every_form(store.clone());
        block_on(redis.run::<()>(key, cmd("DEL").arg(key))).unwrap();
    });
    wait_until_well(&store);
}

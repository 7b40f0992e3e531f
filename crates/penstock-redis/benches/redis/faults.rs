//! Faults under load with the default time-out: the slowest decision, and the time from Redis being
//! usable again to the last degraded answer.

use std::time::Duration;

use penstock_harness::bench::{figure, wanted};
use penstock_harness::conformance::block_on;
use penstock_harness::redis::{RedisCluster, RedisSentinel, RedisServer};
use penstock_harness::traffic::Traffic;
use penstock_harness::wait;
use penstock_redis::RedisStore;

pub(crate) fn run() {
    on_one_server("fault, paused", |server| server.pause(), |server| server.resume());
    on_one_server("fault, killed", RedisServer::kill, RedisServer::restart);
    let max_memory = |bytes| {
        move |server: &mut RedisServer| {
            server.cli(&format!("CONFIG SET maxmemory {bytes}"));
        }
    };
    on_one_server("fault, full", max_memory(1), max_memory(0));

    if wanted("fault, Sentinel failover") {
        let mut set = RedisSentinel::start();
        measure("fault, Sentinel failover", &set.url(), |traffic| {
            set.servers[0].kill();
            traffic.until_degraded();
            wait_for_promotion(&set.servers[1]);
        });
    }
    if wanted("fault, Cluster failover") {
        let mut cluster = RedisCluster::start();
        let replica = cluster.add_replica(0);
        measure("fault, Cluster failover", &cluster.url(), |traffic| {
            cluster.servers[0].pause();
            traffic.until_degraded();
            wait_for_promotion(&cluster.servers[replica]);
        });
    }
}

fn on_one_server(name: &str, harm: impl Fn(&mut RedisServer), mend: impl Fn(&mut RedisServer)) {
    if wanted(name) {
        let mut server = RedisServer::start();
        measure(name, &server.url(), |traffic| {
            harm(&mut server);
            traffic.until_degraded();
            std::thread::sleep(Duration::from_millis(1500));
            mend(&mut server);
        });
    }
}

fn wait_for_promotion(replica: &RedisServer) {
    wait::until("the replica takes over", || replica.cli("ROLE").starts_with("master"));
}

/// `outage` returns once Redis is usable again.
fn measure(name: &str, url: &str, outage: impl FnOnce(&Traffic)) {
    let traffic = Traffic::start(&block_on(RedisStore::connect(url)).unwrap());
    outage(&traffic);
    let millis = |time: Duration| time.as_secs_f64() * 1e3;
    figure(&format!("{name}: recovery"), "ms", millis(traffic.until_exact()), Some(2000.0));
    figure(&format!("{name}: slowest decision"), "ms", millis(traffic.stop().slowest), Some(100.0));
}

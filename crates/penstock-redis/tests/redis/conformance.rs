use penstock_harness::conformance::{Subject, timelines};
use penstock_harness::redis::{RedisCluster, RedisServer};

use crate::support::{open, patient};

mod in_memory {
    use penstock::store::MemoryStore;

    penstock_harness::conformance_suite!(|time| (MemoryStore::new(time.clock(), 1 << 26), ()));
}

mod on_one_server {
    use super::*;

    penstock_harness::conformance_suite!(|time| {
        let server = RedisServer::start();
        (open(patient(&server.url()).clock(time.clock())), server)
    });
}

mod on_a_cluster {
    use super::*;

    penstock_harness::conformance_suite!(|time| {
        let (cluster, prefix) = RedisCluster::shared();
        (open(patient(&cluster.url()).prefix(&prefix).clock(time.clock())), cluster)
    });
}

/// `PENSTOCK_TEST_TIMELINES` asks for a longer search.
#[test]
fn random_timelines_get_the_answers_of_memory() {
    let count = std::env::var("PENSTOCK_TEST_TIMELINES").map_or(200, |text| text.parse().unwrap());
    let subject = Subject::new(|time| {
        let server = RedisServer::start();
        (open(patient(&server.url()).clock(time.clock()).remember_refusals(false)), server)
    });
    timelines::agree_with_memory(&subject, 0..count);
}

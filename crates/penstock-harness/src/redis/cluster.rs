use std::sync::{Arc, Mutex, Weak};

use super::{RedisServer, host_list};
use crate::wait;

const CONFIG: &str = "cluster-enabled yes
    cluster-node-timeout 3000
    cluster-require-full-coverage no
    cluster-allow-replica-migration no";

/// A Cluster of three shards.
#[derive(Debug)]
pub struct RedisCluster {
    /// The three primaries in the order of their slots, and then any replicas.
    pub servers: Vec<RedisServer>,
}

impl RedisCluster {
    /// Starts three primaries with no replicas, and waits until they serve.
    pub fn start() -> Self {
        let servers: Vec<_> = (0..3).map(|_| RedisServer::with_config(CONFIG)).collect();
        let hosts = host_list(&servers).replace(',', " ");
        let output = servers[0].cli(&format!("--cluster create {hosts} --cluster-yes"));
        assert!(output.contains("All 16384 slots covered"), "{output}");
        servers.iter().for_each(wait_until_serving);
        Self { servers }
    }

    /// The one Cluster of all the tests that are running, since starting one takes seconds, and a
    /// prefix that no other test has.
    pub fn shared() -> (Arc<Self>, String) {
        static RUNNING: Mutex<(Weak<RedisCluster>, u32)> = Mutex::new((Weak::new(), 0));
        let mut running = RUNNING.lock().unwrap();
        let cluster = running.0.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = (Arc::downgrade(&cluster), running.1 + 1);
        (cluster, running.1.to_string())
    }

    /// Gives the primary at this index a replica, and returns the replica's index.
    pub fn add_replica(&mut self, of: usize) -> usize {
        let (replica, primary) = (RedisServer::with_config(CONFIG), &self.servers[of]);
        for other in self.servers.iter().map(RedisServer::address) {
            replica.cli(&format!("CLUSTER MEET {} {}", other.ip(), other.port()));
        }
        let follow = format!("CLUSTER REPLICATE {}", primary.cli("CLUSTER MYID"));
        wait::until("the replica knows its primary", || replica.cli(&follow) == "OK");
        replica.wait_until_replicating();
        wait_until_serving(&replica);
        for voter in &self.servers {
            let list = format!("CLUSTER REPLICAS {}", primary.cli("CLUSTER MYID"));
            wait::until("all know the replica", || voter.cli(&list).contains("slave"));
        }
        self.servers.push(replica);
        self.servers.len() - 1
    }

    /// What to put in `store.url`.
    pub fn url(&self) -> String {
        format!("redis://{}", host_list(&self.servers))
    }

    /// The index of the running server that serves `key`, which has no white space.
    pub fn owner_of(&self, key: &str) -> usize {
        let serves = |server: &RedisServer| {
            server.is_running() && server.cli(&format!("EXISTS {key}")).parse::<u8>().is_ok()
        };
        self.servers.iter().position(serves).expect("no server owns the key")
    }
}

fn wait_until_serving(server: &RedisServer) {
    wait::until("the Cluster serves", || server.cli("CLUSTER INFO").contains("cluster_state:ok"));
}

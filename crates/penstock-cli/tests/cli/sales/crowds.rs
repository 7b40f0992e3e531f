//! Real processes under a crowd, some of them killed in the middle of it.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use penstock_harness::http::Wire;
use penstock_harness::load::{self, Load, post};
use penstock_harness::process::Process;
use penstock_harness::redis::RedisServer;
use penstock_harness::wait;
use serde_json::{Value, json};

use super::{NO_RULES, buy, counts, on_redis, put, text};
use crate::support::Setup;

/// Claims and confirms until every item is confirmed. Returns each order's buyer.
fn work_through(api: &mut Wire) -> BTreeMap<String, String> {
    let mut orders = BTreeMap::new();
    wait::until("all is confirmed", || {
        let claimed = api.post("/v1/sales/s/orders/claim", json!({ "count": 100 })).json();
        for order in claimed["orders"].as_array().unwrap() {
            let id = text(order, "order");
            assert_eq!(api.post(&format!("/v1/sales/s/orders/{id}/confirm"), "").status(), 200);
            orders.insert(id, text(order, "buyer"));
        }
        matches!(counts(api, "s"), [0, 0, _])
    });
    orders
}

fn a_crowd_of_100_000_has_100_winners(nodes: &[Setup]) {
    let _processes: Vec<_> = nodes.iter().map(Setup::spawn).collect();
    put(&nodes[0], "s", json!({ "stock": 100, "perBuyer": 1 }));
    let (buyers, share) = (AtomicU64::new(0), 100_000_u64.div_ceil(nodes.len() as u64));
    let rush = |node: &Setup| {
        let report = Load::connect(node.address("api"), 64, load::http).run(share, |_, out| {
            let buyer = buyers.fetch_add(1, Relaxed);
            post(out, "/v1/sales/s/buy", &format!(r#"{{"buyer":"{buyer}","requestId":"r"}}"#));
        });
        assert_eq!(report.count(200) + report.count(409), share, "{:?}", report.statuses);
        report.count(200)
    };
    let wins: u64 = std::thread::scope(|scope| {
        let crowds: Vec<_> = nodes.iter().map(|node| scope.spawn(|| rush(node))).collect();
        crowds.into_iter().map(|crowd| crowd.join().unwrap()).sum()
    });
    let orders = work_through(&mut nodes[0].connect("api"));
    assert_eq!(
        (wins, orders.len(), orders.values().collect::<BTreeSet<_>>().len()),
        (100, 100, 100)
    );
}

#[test]
fn a_crowd_on_one_embedded_node() {
    a_crowd_of_100_000_has_100_winners(&[Setup::new(NO_RULES)]);
}

#[test]
fn a_crowd_over_three_nodes_on_redis() {
    let redis = RedisServer::start();
    a_crowd_of_100_000_has_100_winners(&[(); 3].map(|()| on_redis(&redis, NO_RULES)));
}

/// What buyers and workers have been told.
#[derive(Default)]
struct Told {
    /// The buyer of each order.
    wins: Mutex<BTreeMap<String, String>>,
    /// The state of each settled order.
    settled: Mutex<BTreeMap<String, String>>,
    buyers: AtomicU64,
    /// Buyers whose node died before it answered.
    in_doubt: Mutex<Vec<String>>,
}

/// A call that gets no answer if the node is killed.
fn try_post(api: &mut Wire, path: &str, body: Value) -> Option<Value> {
    let mut request = Vec::new();
    post(&mut request, &format!("/v1/sales/s/{path}"), &body.to_string());
    api.send(request).then(|| api.receive())?.map(|reply| reply.json())
}

impl Told {
    fn hear(&self, buyer: String, answer: &Value) {
        if answer["outcome"] == "won" {
            self.wins.lock().unwrap().insert(text(answer, "order"), buyer);
        }
    }

    fn buy_until_cut_off(&self, mut api: Wire) {
        loop {
            let buyer = self.buyers.fetch_add(1, Relaxed).to_string();
            match try_post(&mut api, "buy", json!({ "buyer": buyer, "requestId": "r" })) {
                Some(answer) => self.hear(buyer, &answer),
                None => return self.in_doubt.lock().unwrap().push(buyer),
            }
        }
    }

    /// It leaves the third order of each claim unsettled, as a worker that dies would.
    fn work_until_cut_off(&self, mut api: Wire) -> Option<()> {
        loop {
            let claimed = try_post(&mut api, "orders/claim", json!({ "count": 3, "claimMs": 50 }))?;
            for (order, verb) in claimed["orders"].as_array()?.iter().zip(["confirm", "release"]) {
                let id = text(order, "order");
                let order = try_post(&mut api, &format!("orders/{id}/{verb}"), json!({}))?;
                self.settled.lock().unwrap().insert(id, text(&order, "state"));
            }
        }
    }
}

fn every_win_outlives_twenty_kills(nodes: &[Setup]) {
    let mut processes: Vec<_> = nodes.iter().map(|node| Some(node.spawn())).collect();
    let (told, mut random) = (Told::default(), fastrand::Rng::with_seed(3));
    put(&nodes[0], "s", json!({ "stock": 1_000_000 }));
    for round in 0..20 {
        let (node, process) = (&nodes[round % nodes.len()], &mut processes[round % nodes.len()]);
        let kill_at = told.wins.lock().unwrap().len() + random.usize(1..30);
        std::thread::scope(|scope| {
            let (told, worker) = (&told, node.connect("api"));
            scope.spawn(move || told.work_until_cut_off(worker));
            for api in [(); 6].map(|()| node.connect("api")) {
                scope.spawn(move || told.buy_until_cut_off(api));
            }
            wait::eventually(|| told.wins.lock().unwrap().len() >= kill_at);
            *process = None;
        });
        *process = Some(node.spawn());
        counts(&mut node.connect("api"), "s");
    }

    // Every order belongs to a buyer who was told, or who finds out by asking again.
    let mut api = nodes[0].connect("api");
    for buyer in told.in_doubt.lock().unwrap().iter() {
        told.hear(buyer.clone(), &buy(&mut api, "s", buyer, "r").json());
    }
    let (wins, settled) = (told.wins.into_inner().unwrap(), told.settled.into_inner().unwrap());
    assert_eq!(api.get("/v1/sales/s").json()["orders"], wins.len());
    assert!(wins.len() as u64 == told.buyers.into_inner() && settled.len() > 5);

    let mut states = BTreeMap::<_, u64>::new();
    for (id, buyer) in &wins {
        let order = api.get(&format!("/v1/sales/s/orders/{id}")).json();
        assert_eq!(&order["buyer"], buyer);
        assert!(settled.get(id).is_none_or(|state| order["state"] == **state), "{order}");
        *states.entry(text(&order, "state")).or_default() += 1;
    }
    let [_, held, confirmed] = counts(&mut api, "s");
    assert_eq!(
        [held, confirmed],
        ["held", "confirmed"].map(|state| *states.entry(state.into()).or_default())
    );

    // What dead workers had claimed goes to this one.
    put(&nodes[0], "s", json!({ "stock": held + confirmed }));
    assert_eq!(work_through(&mut api).len() as u64, held);
}

#[test]
fn kills_of_an_embedded_node() {
    every_win_outlives_twenty_kills(&[Setup::new(NO_RULES)]);
}

#[test]
fn kills_of_nodes_on_redis() {
    let redis = RedisServer::start();
    every_win_outlives_twenty_kills(&[(); 3].map(|()| on_redis(&redis, NO_RULES)));
}

/// Each worker is killed once it has confirmed some of its claim, and most of it is still to do.
#[test]
fn kills_of_workers() {
    let worker = r#"while true; do
        for id in $(curl -s "$0/claim" -d '{"count": 20, "claimMs": 200}' | grep -oE '[0-9a-f]{32}'); do
            curl -s -X POST "$0/$id/confirm"
        done
    done"#;
    let redis = RedisServer::start();
    for node in [Setup::new(NO_RULES), on_redis(&redis, NO_RULES)] {
        let _process = node.spawn();
        let mut api = node.connect("api");
        put(&node, "s", json!({ "stock": 300 }));
        (0..300).for_each(|buyer| _ = buy(&mut api, "s", &buyer.to_string(), "r"));
        let orders = format!("http://{}/v1/sales/s/orders", node.address("api"));
        for _ in 0..10 {
            let [_, held, before] = counts(&mut api, "s");
            let _killed = Process::spawn(
                Command::new("sh").args(["-c", worker, &orders]).env("no_proxy", "*"),
            );
            wait::until("it confirms", || held == 0 || counts(&mut api, "s")[2] > before);
        }
        work_through(&mut api);
        assert_eq!(counts(&mut api, "s"), [0, 0, 300]);
    }
}

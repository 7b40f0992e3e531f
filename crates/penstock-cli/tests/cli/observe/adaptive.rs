//! `adaptive` rules, fed through the admin API.

use penstock_harness::redis::RedisServer;
use penstock_harness::wait;
use serde_json::json;

use super::{metric, overview, pass, send, wait_for_metric};
use crate::admin::rig::{on_both_stores, store_line};
use crate::support::{Running, Setup};

const RULES: &str = "rules: [{ name: api, limit: 1000/s, adaptive: { source: reported } }]";
const FACTOR: &str = r#"adaptive_factor{rule="api"}"#;

/// Reports a load, waits until it is read, and lets a minute pass. Returns what was granted at once.
fn after_reading(server: &Running, cpu: f64, memory: f64) -> usize {
    let report = json!({ "cpuPercent": cpu, "memoryPercent": memory });
    assert_eq!(server.connect("admin").post("/v1/load", report).json()["rules"], json!(["api"]));
    pass(&server.clock, 1);
    wait::until("it is read", || {
        let state = &overview(server)["adaptive"]["api"];
        state["cpuPercent"] == cpu && state["memoryPercent"] == memory
    });
    let granted = send(server, json!({}), 1400);
    pass(&server.clock, 60);
    granted
}

#[test]
fn the_limit_follows_the_reports() {
    on_both_stores(|store| {
        let server = Setup::new(&format!("{store}{RULES}")).start();
        for (cpu, memory, limit) in [
            (80.0, 80.0, 1000),
            (50.0, 49.0, 1000),
            (49.0, 48.0, 1000),
            (49.0, 49.0, 1300),
            (81.0, 10.0, 700),
            (49.0, 10.0, 700),
            (10.0, 81.0, 700),
            (49.0, 10.0, 700),
        ] {
            assert_eq!(after_reading(&server, cpu, memory), limit, "at {cpu}, {memory}");
        }
    });
}

#[test]
fn a_raised_limit_ends_when_the_reports_do() {
    let server = Setup::new(RULES).start();
    after_reading(&server, 1.0, 1.0);
    assert_eq!(after_reading(&server, 2.0, 2.0), 1300);
    let verdict = server.connect("api").post("/v1/check", json!({ "attributes": {} })).json();
    assert_eq!(verdict["limit"], "1300/s");

    pass(&server.clock, 120);
    wait::until("it is over", || {
        let peeked = server.connect("api").post("/v1/peek", json!({ "attributes": {} }));
        peeked.json()["limit"] == "1000/s"
    });
    wait_for_metric(&server, FACTOR, 1.0);
    assert_eq!(metric(&server, r#"adaptive_load_ratio{rule="api",resource="cpu"}"#), None);
}

#[test]
fn a_report_to_one_node_reaches_the_others() {
    let redis = RedisServer::start();
    let [one, other] = [(); 2].map(|()| Setup::new(&(store_line(&redis.url()) + RULES)).start());
    after_reading(&one, 99.0, 10.0);
    pass(&other.clock, 1);
    wait_for_metric(&other, FACTOR, 0.7);
}

#[test]
fn a_wrong_report_is_told_why() {
    let server = Setup::new(RULES).start();
    for (report, status, cause) in [
        (json!({ "cpuPercent": 250, "memoryPercent": 1 }), 400, "`cpuPercent` must be from 0 to"),
        (json!({ "cpuPercent": 25 }), 400, "memoryPercent"),
        (json!({ "cpuPercent": 1, "memoryPercent": 1, "service": "shop" }), 404, "`service`"),
    ] {
        let reply = server.connect("admin").post("/v1/load", report);
        assert!(reply.status() == status && reply.text().contains(cause), "{}", reply.text());
    }
}

#[test]
fn this_machines_own_load_is_read() {
    let rule = "{ name: api, limit: 1000/s, adaptive: { source: self, high: 0%, low: 0% } }";
    let server = Setup::new(&format!("rules: [{rule}]")).start();
    wait_for_metric(&server, FACTOR, 1.0);
    pass(&server.clock, 60);
    wait_for_metric(&server, FACTOR, 0.7);
    assert_eq!(send(&server, json!({}), 1000), 700);
}

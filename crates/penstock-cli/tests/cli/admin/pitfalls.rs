//! Usage across changes of tier and of rules, on both stores.
//!
//! These run on the real clock, so their periods are long enough for nothing to refill.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use serde_json::json;

use super::rig::{Node, on_both_stores};

fn fixed(limit: u64) -> String {
    format!("rules: [{{ name: api, key: user, limit: {limit}/month }}]")
}

#[test]
fn a_new_tier_keeps_what_was_used_and_not_what_was_refused() {
    let rules = "tiers: { key: user }\n\
        rules: [{ name: api, key: user, limit: 10/h, tiers: { vip: { limit: 100/h } } }]";
    on_both_stores(|store| {
        let (node, user) = (Node::start(store, rules), json!({ "user": "a" }));
        assert_eq!(node.granted(&user, 150), 10);
        node.run("tier set vip a");
        assert_eq!(node.granted(&user, 100), 90);
        node.run("tier unset a");
        assert_eq!(node.granted(&user, 5), 0);
    });
}

#[test]
fn a_raised_limit_was_not_charged_for_refusals() {
    on_both_stores(|store| {
        let (node, user) = (Node::start(store, &fixed(10)), json!({ "user": "a" }));
        assert_eq!(node.granted(&user, 50), 10);
        node.reload(&fixed(20));
        assert_eq!(node.granted(&user, 15), 10);
    });
}

#[test]
fn a_lowered_limit_counts_what_was_used() {
    on_both_stores(|store| {
        let (node, user) = (Node::start(store, &fixed(100)), json!({ "user": "a" }));
        let check =
            || node.setup.connect("api").post("/v1/check", json!({ "attributes": user })).json();
        assert_eq!(node.granted(&user, 1), 1);
        node.reload(&fixed(2));
        assert_eq!(node.granted(&user, 5), 1);
        assert_eq!((&check()["limit"], &check()["remaining"]), (&json!("2/month"), &json!(0)));
        node.push(&fixed(1));
        assert_eq!((&check()["limit"], &check()["remaining"]), (&json!("1/month"), &json!(0)));
    });
}

#[test]
fn no_reload_refills_a_drained_bucket() {
    let bucket = |rate| format!("{{ name: bucket, key: user, limit: {rate}/h, burst: 10 }}");
    let other = |limit| format!("{{ name: other, key: user, limit: {limit}/h }}");
    let files = [
        [bucket(1), other(500)],
        [other(500), bucket(1)],
        [bucket(1), other(900)],
        [bucket(2), other(500)],
    ];
    let files = files.map(|rules| format!("rules: [{}]", rules.join(", ")));
    on_both_stores(|store| {
        let (node, user) = (Node::start(store, &files[0]), json!({ "user": "a" }));
        assert_eq!(node.granted(&user, 15), 10);
        for file in files.iter().cycle().take(20) {
            node.reload(file);
            assert_eq!(node.granted(&user, 3), 0, "{file}");
        }
    });
}

#[test]
fn a_hundred_reloads_under_load_fail_no_request_and_grant_no_extra_permit() {
    // Each user has 50 under every file, and the next user takes over after 100 requests.
    let limits = ["limit: 50/day", "limit: 50/month", "limit: 1/day, burst: 50"];
    let rules = |round: usize| {
        let rule =
            |(n, limit)| format!("{{ name: r{n}, match: {{ kind: {n} }}, key: user, {limit} }}");
        let mut rules: Vec<_> = limits.iter().enumerate().map(rule).collect();
        rules.push(format!("{{ name: ample-{}, limit: {}/s }}", round % 7, 1_000_000 + round));
        rules.rotate_left(round % 4);
        format!("rules: [{}]", rules.join(", "))
    };
    on_both_stores(|store| {
        let (node, done) = (Node::start(store, &rules(0)), AtomicBool::new(false));
        let client = |kind: usize| {
            let mut api = node.setup.connect("api");
            for user in (0..2000).take_while(|_| !done.load(SeqCst)) {
                let check = json!({ "attributes": { "kind": kind, "user": user } });
                let statuses: Vec<_> =
                    (0..100).map(|_| api.post("/v1/check", &check).status()).collect();
                assert_eq!(statuses, [[200; 50], [429; 50]].concat(), "{}", limits[kind]);
            }
            assert!(done.load(SeqCst), "the load ended before the reloads did");
        };
        thread::scope(|scope| {
            for kind in 0..limits.len() {
                scope.spawn(move || client(kind));
            }
            (1..=100).for_each(|round| node.reload(&rules(round)));
            done.store(true, SeqCst);
        });
        assert!(node.status()["reloads"].as_u64() >= Some(100));
    });
}

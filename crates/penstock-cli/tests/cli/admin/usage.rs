//! Showing and resetting one key.

use serde_json::{Value, json};

use super::rig::{Node, assert_says, on_both_stores};

const RULES: &str = r#"
tiers: { key: header.x-api-key, members: { vip: [key-1] } }
rules:
  - name: plans
    match: { path: [/search, "/orders/{id}"] }
    key: [header.x-api-key, route]
    limit: [2/h, 50/day]
    tiers: { vip: { limit: [5/h, 100/day] } }
  - { name: per-ip, key: ip, limit: 20/h, overrides: { 192.0.2.9: { limit: unlimited } } }
  - { name: per-order, match: { path: "/orders/{id}" }, key: [header.x-api-key, param.id], limit: 9/h }
  - { name: everyone, limit: 1000/h }
"#;

/// Each limit that `/v1/usage` shows, as `RULE ROUTE LIMIT USED`.
fn usage(node: &Node, whom: Value) -> Vec<String> {
    let usage = node.setup.connect("admin").post("/v1/usage", whom).json();
    let rows = usage["rules"].as_array().unwrap().iter().flat_map(|rule| {
        rule["limits"].as_array().unwrap().iter().map(|limit| {
            format!("{} {} {} {}", rule["rule"], rule["route"], limit["limit"], limit["used"])
                .replace('"', "")
        })
    });
    rows.collect()
}

#[test]
fn a_key_is_shown_on_each_route_and_reset_without_touching_others() {
    on_both_stores(|store| {
        let node = Node::start(store, RULES);
        let search = |key| json!({ "header.x-api-key": key, "path": "/search", "ip": "192.0.2.1" });
        assert_eq!(node.granted(&search("key-1"), 9), 5);
        assert_eq!(node.granted(&search("key-2"), 9), 2);
        let shown = [
            "plans /orders/{id} 5/h 0",
            "plans /orders/{id} 100/day 0",
            "plans /search 5/h 5",
            "plans /search 100/day 5",
        ];
        assert_eq!(usage(&node, json!({ "key": "key-1" })), shown);
        let words = node.run("key show key-1");
        assert_says(&words, "Tier: vip");
        assert_says(&words, "Rule per-order also needs --attribute param.id=VALUE.");

        node.run("key reset key-1 -a route=/search");
        assert_eq!(node.granted(&search("key-1"), 9), 5);
        assert_eq!(node.granted(&search("key-2"), 9), 0);
        assert_eq!(usage(&node, json!({ "rule": "everyone" })), ["everyone null 1000/h 12"]);
        assert_eq!(
            usage(&node, json!({ "key": "192.0.2.1", "rule": "per-ip" })),
            ["per-ip null 20/h 12"]
        );
    });
}

#[test]
fn parts_of_a_key_are_given_by_name_and_an_address_stands_in_as_it_does_in_a_request() {
    let node = Node::start("", RULES);
    node.granted(&json!({ "path": "/orders/7", "ip": "2001:db8::1" }), 1);
    let whom =
        json!({ "attributes": { "ip": "2001:db8::2", "param.id": "7" }, "rule": "per-order" });
    assert_eq!(usage(&node, whom), ["per-order null 9/h 1"]);
    assert_says(&node.run("key show 192.0.2.9 --rule per-ip"), "unlimited");
}

#[test]
fn a_reset_that_finds_nothing_says_so() {
    let node = Node::start("", RULES);
    assert_says(
        &node.refusal("key reset key-1 --rule per-order"),
        "also needs `attributes.param.id`",
    );
    assert_says(&node.refusal("key reset -a user=a"), "no rule counts by what was given");
    assert_says(&node.refusal("key show key-1 --rule plan"), "none of the rules in force");
}

//! Tiers given through the admin API.

use penstock_harness::redis::{RedisCluster, RedisServer};
use penstock_harness::wait;
use serde_json::json;

use super::rig::{Node, assert_says, on_both_stores, store_line};

const RULES: &str = "tiers: { key: user, members: { vip: [listed] } }\n\
    rules: [{ name: api, key: user, limit: 1/h, tiers: { vip: { limit: 3/h } } }]";

#[test]
fn an_assignment_wins_over_the_file_and_survives_a_restart() {
    on_both_stores(|store| {
        let mut node = Node::start(store, RULES);
        assert_eq!(node.run("tier set VIP a b"), "Gave 2 keys the tier VIP.\n");
        node.run("tier set default listed");
        node.run("tier unset b");
        node.restart();
        assert_eq!(
            ["a", "b", "listed"].map(|key| node.granted(&json!({ "user": key }), 9)),
            [3, 1, 1]
        );
        assert_eq!(node.run("tier list"), "TIER     ASSIGNED\ndefault  1\nvip      1\n");

        node.reload("tiers: { key: user }\nrules: [{ name: api, key: user, limit: 1/h }]");
        assert_says(&node.run("tier list"), "not in the rules");
    });
}

#[test]
fn a_change_reaches_every_node_of_a_cluster() {
    let cluster = RedisCluster::start();
    let [one, other] = [(); 2].map(|()| Node::start(&store_line(&cluster.url()), RULES));
    one.run("tier set vip a");
    wait::until("the other has it", || other.tier_of("a") == "vip");
    other.run("tier unset a");
    wait::until("the first has lost it", || one.tier_of("a") == "default");
    other.push("rules: [{ name: pushed, limit: 1/s }]");
    wait::until("the first has the rules", || one.rule_names() == ["pushed"]);
}

#[test]
fn keys_keep_their_tiers_while_redis_is_away() {
    let mut redis = RedisServer::start();
    let node = Node::start(&store_line(&redis.url()), RULES);
    node.run("tier set vip a");
    redis.kill();
    assert_says(&node.refusal("tier set vip b"), "the store failed");
    assert_eq!(node.granted(&json!({ "user": "a" }), 9), 3);
}

#[test]
fn a_file_of_keys_is_read_as_people_save_it() {
    let node = Node::start("", RULES);
    let utf16 = "\u{feff}a\r\n 钥匙 \r\n\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    node.write("keys.txt", utf16.collect::<Vec<_>>());
    assert_says(&node.run("tier set vip --from keys.txt"), "2 keys");
    assert_eq!([node.tier_of("a"), node.tier_of("钥匙")], ["vip", "vip"]);

    node.write("keys.txt", "\u{feff}a\n\u{feff}joined\n");
    node.run("tier set vip --from keys.txt");
    assert_eq!(node.tier_of("joined"), "vip");

    node.write("keys.txt", "Bearer abc\nauth0|123\n");
    node.run("tier set vip --from keys.txt");
    assert_eq!(node.granted(&json!({ "user": "Bearer abc" }), 9), 3);

    let columns = ["c,vip", "c vip", "c，vip", "|c|", "c # since May", "#c", "- c", "[c]"];
    for stray in columns.into_iter().chain(["```", "'c'", "“c”", "c\u{200b}", "1.23457E+18"]) {
        node.write("keys.txt", format!("b\n{stray}\n"));
        assert_says(&node.refusal("tier set vip --from keys.txt"), "line 2 is not one key");
    }
    assert_eq!(node.tier_of("b"), "default");
}

#[test]
fn an_argument_is_trimmed_and_one_that_looks_like_several_keys_gets_a_note() {
    let node = Node::start("", RULES);
    node.write("keys.txt", "c\n");
    for (key, is_noted) in [("a\r", false), ("b,c", true), ("keys.txt", true)] {
        let outcome = node.try_run(&format!("tier set vip {key}"), &[]);
        assert_eq!((outcome.succeeded, outcome.err.contains("one key")), (true, is_noted), "{key}");
    }
    assert_eq!(node.tier_of("a"), "vip");
}

#[test]
fn an_assignment_that_would_do_nothing_is_refused() {
    let node = Node::start("", RULES);
    assert_says(&node.refusal("tier set vpi a"), "none of those in the rules: default, vip");
    node.reload("tiers: { key: ip }\nrules: []");
    assert_says(&node.refusal("tier set default 192.0.2.1 a"), "`keys[1]` cannot be a value of ip");
    node.reload("rules: []");
    assert_says(&node.refusal("tier set default a"), "need `tiers.key`");
}

#[test]
fn commands_present_the_token() {
    let node = Node::start("admin_token: open-sesame\n", RULES);
    assert_says(&node.refusal("tier list"), "PENSTOCK_ADMIN_TOKEN");
    assert!(node.try_run("tier list", &[("PENSTOCK_ADMIN_TOKEN", "open-sesame")]).succeeded);
}

//! Passwords, users, TLS, and what is wrong at the start.

use std::fs;

use penstock_harness::ports::free_address;
use penstock_harness::redis::{RedisSentinel, RedisServer};
use penstock_redis::{Error, RedisStore, RedisStoreBuilder};

use crate::support::*;

fn assert_works(url: &str) {
    let store = open(patient(url));
    let limiter = store.limiter(url, (penstock::Limit::concurrency(1), "2/day")).unwrap();
    assert_eq!((0..5).filter(|_| block_on(limiter.enter("a")).is_ok()).count(), 2);
    assert_eq!((store.health().problem, store.health().failures), (None, 0));
}

fn refusal(settings: RedisStoreBuilder) -> String {
    match block_on(settings.connect()) {
        Err(Error::Config(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_password_lets_in_and_a_wrong_one_fails_the_start_without_being_shown() {
    let server = RedisServer::with_config("requirepass s3cr/t@1");
    let url = |login| format!("redis://{login}{}/3", server.address());
    assert_works(&url(":s3cr/t@1@"));
    assert_works(&url("default:s3cr%2Ft%401@"));
    for login in [":hunter2@", "nobody:hunter2@", ""] {
        let why = refusal(patient(&url(login)));
        assert!(
            (why.contains("WRONGPASS") || why.contains("Authentication"))
                && !why.contains("hunter2"),
            "{why}"
        );
    }
}

#[test]
fn the_documented_acl_is_enough() {
    let manual = include_str!("../../../../docs/redis.md");
    let rule = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    let server = RedisServer::start();
    assert_eq!(server.cli(rule), "OK");
    assert_works(&format!("redis://penstock:PASSWORD@{}", server.address()));
    assert_eq!(server.cli("ACL LOG"), "");
}

#[test]
fn a_user_who_may_not_do_what_is_needed_fails_the_start() {
    let server = RedisServer::start();
    let url = format!("redis://narrow:hunter2@{}", server.address());
    for rights in ["~other:* +@all", "~* +@all -@scripting", "~* +@all -time"] {
        assert_eq!(server.cli(&format!("ACL SETUSER narrow reset on >hunter2 {rights}")), "OK");
        let why = refusal(patient(&url));
        assert!(why.contains("ACL") && !why.contains("hunter2"), "{rights}: {why}");
    }
}

#[test]
fn tls_checks_both_ends() {
    let folder = tempfile::tempdir().unwrap();
    let [(cert, key), (stranger, _)] = ["own", "stranger"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let [cert, key] =
            ["crt", "key"].map(|end| format!("{}/{name}.{end}", folder.path().display()));
        fs::write(&cert, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (cert, key)
    });
    let port = free_address().port();
    let _server = RedisServer::with_config(&format!(
        "tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {cert}"
    ));
    assert_works(&format!("rediss://localhost:{port}?ca={cert}&cert={cert}&key={key}"));

    let wary =
        open(patient(&format!("rediss://localhost:{port}?ca={stranger}&cert={cert}&key={key}")));
    assert!(wary.health().problem.unwrap().contains("certificate"));
    let nameless = open(patient(&format!("rediss://localhost:{port}?ca={cert}")));
    assert!(nameless.health().problem.is_some());
}

#[test]
fn sentinels_have_a_password_of_their_own_and_mistakes_about_them_are_named() {
    let set = RedisSentinel::start();
    let sentinel = &set.sentinels[0];
    assert!(refusal(patient(&sentinel.url())).contains("redis+sentinel://"));
    assert!(refusal(patient(&format!("{}x", set.url()))).contains("no primary named"));

    sentinel.cli("ACL SETUSER default resetpass >watch");
    let url = format!("redis+sentinel://{}/limits", sentinel.address());
    assert!(refusal(patient(&url)).contains("NOAUTH"));
    assert_works(&format!("{url}/1?sentinel_password=watch"));
}

#[test]
fn wrong_settings_are_named() {
    let server = RedisServer::start();
    let settings = || RedisStore::builder(&server.url());
    assert!(refusal(settings().prefix("{app}")).contains("`prefix`"));
    assert!(refusal(settings().timeout(std::time::Duration::MAX)).contains("`timeout`"));
    assert!(refusal(RedisStore::builder(&format!("{}/99", server.url()))).contains("DB index"));
    let twice = format!("{},{}", server.url(), server.address());
    assert!(refusal(RedisStore::builder(&twice)).contains("not in a Cluster"));
}

#[test]
fn a_policy_that_could_evict_keys_is_noticed_at_the_start() {
    for (config, may_evict) in [
        ("maxmemory 100mb\nmaxmemory-policy volatile-ttl", true),
        ("maxmemory 100mb", false),
        ("maxmemory-policy allkeys-lru", false),
    ] {
        let server = RedisServer::with_config(config);
        assert_eq!(open(patient(&server.url())).health().may_evict, may_evict, "{config}");
    }
}

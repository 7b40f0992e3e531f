//! Which rules apply to a request.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::rig::{Pairs, Rig};

fn applies(fields: &str, request: Pairs<'_>) -> bool {
    !Rig::new(&format!("rules: [{{ name: r, limit: 1/s, {fields} }}]")).applying(request).is_empty()
}

#[test]
fn no_spelling_of_a_path_escapes() {
    let rig =
        Rig::new("rules: [{ name: r, match: { path: /api/login }, key: path, limit: 3/min }]");
    assert_eq!(rig.passes(&[("path", "/api/login")], 5), 3);
    for path in [
        "/api//login",
        "//api/login",
        "/api/./login",
        "/api/%6cogin",
        "/api/login?x=1",
        "/api/login#x",
        "/API/Login",
        "/api/login/",
        "/api;v=1/login;jsessionid=2",
        "/x/../api/login",
        "/../api/login",
        "/x/%2e%2e/api/login",
        "/x/..;/api/login",
        "/api%2Flogin",
        "/api\\login",
        "api/login",
        "/api//../login",
        "/api/;x/../login",
        "/api/..;/../login",
        "/api/a\\b/../login",
        "/api/a%5Cb%2F..%2Flogin",
        "/api/%2e%2e/../login",
    ] {
        assert!(!rig.check(&[("path", path)]).is_allowed(), "{path}");
    }
    for path in ["/api/logins", "/api/login/x", "/api", "", "/%", "/api/login%"] {
        assert!(rig.applying(&[("path", path)]).is_empty(), "{path}");
    }
}

#[test]
fn a_path_matches_if_any_server_would_route_it_there() {
    for path in [
        "/items/a%2Fb/buy",
        "/items/../buy",
        "/items/%2e/buy",
        "/x/../items/a%2fb/buy",
        "/items/;/buy",
        "/items/a\\b/buy",
        "/items%2F..%2Fbuy",
    ] {
        assert!(applies("match: { path: '/items/{id}/buy' }", &[("path", path)]), "{path}");
    }
    assert!(applies("match: { path: /api/* }", &[("path", "/api/../other")]));
}

#[test]
fn a_path_that_reads_two_ways_is_charged_under_both() {
    for (key, patterns, plain, odd) in [
        ("path", "/*", "/api/login", "/api/a\\b/../login"),
        ("param.id", "'/files/{id}/*'", "/files/7/x", "/files/7/../8/x"),
        ("route", "[/search, '/orders/{id}']", "/orders/7", "/orders/7;%2F..%2F..%2Fsearch"),
    ] {
        let rule = format!("name: r, key: {key}, match: {{ path: {patterns} }}, limit: 3/min");
        let rig = Rig::new(&format!("rules: [{{ {rule} }}]"));
        assert_eq!(rig.passes(&[("path", odd)], 2), 2, "{key}");
        assert_eq!(rig.passes(&[("path", plain)], 5), 1, "{key}");
        assert_eq!(rig.passes(&[("path", odd)], 5), 0, "{key}");
    }
}

#[test]
fn path_patterns() {
    for (pattern, path, expected) in [
        ("/api/*", "/api/a/b", true),
        ("/api/*", "/api/", true),
        ("/api/*", "/api", true),
        ("/api/*", "/apiary", false),
        ("/api*", "/apiary", true),
        ("*.php", "/a/b.PHP", true),
        ("*.php", "/a/b.php5", false),
        ("/*/edit", "/a/b/edit", true),
        ("/", "/", true),
        ("/", "/a", false),
        ("/a/{id}", "/a/1", true),
        ("/a/{id}", "/a/", false),
        ("/a/{id}", "/a/1/2", false),
        ("/a/v{n}.json", "/a/v2.json", true),
        ("/a/v{n}.json", "/a/v.json", false),
        ("/商品/{id}", "/%E5%95%86%E5%93%81/1", true),
    ] {
        let fields = format!("match: {{ path: '{pattern}' }}");
        assert_eq!(applies(&fields, &[("path", path)]), expected, "{pattern} on {path}");
    }
}

#[test]
fn an_exemption_needs_the_original_path_to_match_too() {
    let except = "except: { path: [/health, /static/*, /商品] }";
    for path in ["/health", "/health?x", "/static/A%20b.css", "/%E5%95%86%E5%93%81"] {
        assert!(!applies(except, &[("path", path)]), "{path}");
    }
    for path in [
        "/api/../health",
        "/static/../api",
        "/static/..%2Fapi",
        "/HEALTH",
        "/health;x",
        "/%68ealth",
    ] {
        assert!(applies(except, &[("path", path)]), "{path}");
    }
}

#[test]
fn a_repeated_attribute_matches_by_any_value_and_is_exempt_only_by_all() {
    let both = [("query.mode", "free"), ("query.mode", "costly")];
    assert!(applies("match: { query.mode: costly }", &both));
    assert!(applies("except: { query.mode: free }", &both));
    assert!(!applies("except: { query.mode: free }", &both[..1]));
    assert!(applies("except: { query.mode: '*' }", &[]));
}

#[test]
fn a_map_needs_all_and_a_list_needs_any() {
    let fields = "match: [{ method: post, host: '*.Example.com' }, { user: [007, b*] }]";
    assert!(applies(fields, &[("method", "POST"), ("host", "API.example.com.:8443")]));
    assert!(!applies(fields, &[("method", "GET"), ("host", "api.example.com")]));
    assert!(!applies(fields, &[("method", "POST")]));
    assert!(applies(fields, &[("user", "007")]) && applies(fields, &[("user", "bob")]));
    assert!(!applies(fields, &[("user", "7")]) && !applies(fields, &[("user", "Bob")]));
}

#[test]
fn addresses_match_by_their_bits() {
    let fields = "match: { ip: [192.0.2.0/24, 10.0.0.1, '2001:db8::1'] }";
    for (ip, expected) in [
        ("192.0.2.255", true),
        ("::ffff:c000:0201", true),
        ("10.0.0.1:4711", true),
        ("[2001:DB8::1]:80", true),
        ("192.0.3.0", false),
        ("2001:db8::2", false),
        ("unknown", false),
    ] {
        assert_eq!(applies(fields, &[("ip", ip)]), expected, "{ip}");
    }
}

#[test]
fn via_is_the_front_end_whatever_the_caller_says() {
    assert!(applies("match: { via: API }", &[("via", "gateway")]));
    assert!(!applies("match: { via: gateway }", &[("via", "gateway")]));
}

#[test]
fn a_parameter_or_a_route_can_be_matched() {
    let fields = "match: { param.id: Ab, path: '/items/{id}' }";
    assert!(
        applies(fields, &[("path", "/ITEMS/Ab")]) && !applies(fields, &[("path", "/items/ab")])
    );
    assert!(applies("match: { route: '/items/{id}' }", &[("path", "/items/1")]));
    assert!(applies("match: { route: search }", &[("route", "search"), ("path", "/x")]));
}

fn clause() -> impl Strategy<Value = serde_json::Value> {
    let some = |values: &[&'static str]| subsequence(values.to_vec(), 0..=2);
    let paths = some(&["/a", "/a/b", "/a/*", "/{x}/b", "*b", "/*", "/a/{x}", "/*a*b*", "/b/a"]);
    let users = some(&["ab", "a*", "*b", "*", "b", "*a*"]);
    let ips = some(&["10.0.0.0/8", "10.1.0.0/16", "10.1.0.1", "::/0", "*"]);
    (paths, users, ips).prop_map(|(paths, users, ips)| {
        let all = [("path", paths), ("user", users), ("ip", ips)].into_iter();
        all.filter(|(_, values)| !values.is_empty()).map(|(name, v)| (name, json!(v))).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// A file of one rule has no index, so it is the model for a file of many.
    #[test]
    fn the_index_finds_what_trying_each_rule_would(
        selectors in prop::collection::vec(prop::collection::vec(clause(), 1..3), 5..20),
        requests in prop::collection::vec(
            ("(/(a|b|A|ab|\\.\\.|a%2fb)){0,3}", "[ab]{0,3}", "[ab]{0,2}", select(&["10.1.0.1", "10.2.0.1", "::1", ""][..])),
            20,
        ),
    ) {
        let rule = |(index, selector)| json!({ "name": format!("r{index}"), "limit": "1/s", "match": selector });
        let rules: Vec<_> = selectors.iter().enumerate().map(rule).collect();
        let rig = |rules| Rig::new(&json!({ "rules": rules, }).to_string());
        let (together, alone) = (rig(&rules[..]), rules.chunks(1).map(rig).collect::<Vec<_>>());
        for (path, user, other, ip) in &requests {
            let request = [("path", &**path), ("user", user), ("user", other), ("ip", ip)];
            let expected: Vec<_> = alone.iter().flat_map(|rig| rig.applying(&request)).collect();
            prop_assert_eq!(together.applying(&request), expected);
        }
    }
}

#[test]
fn head_does_not_escape_a_rule_for_get() {
    let head = [("method", "HEAD")];
    assert!(applies("match: { method: get }", &head));
    assert!(applies("except: { method: GET }", &head));
    assert!(!applies("match: { method: POST }", &head));
    assert!(!applies("match: { method: GET }, except: { method: HEAD }", &head));
}

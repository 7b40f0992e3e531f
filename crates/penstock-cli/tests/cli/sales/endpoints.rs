//! What each endpoint takes and answers.

use std::time::Duration;

use penstock_harness::ports::free_address;
use penstock_harness::redis::RedisServer;
use serde_json::json;

use super::{NO_RULES, buy, counts, on_redis, put, text};
use crate::support::Setup;

#[test]
fn a_sale_from_its_making_to_its_removal() {
    let server = Setup::new(NO_RULES).start();
    let (mut api, mut admin, sale) =
        (server.connect("api"), server.connect("admin"), "%E7%A7%92%2F1");
    let terms = json!({ "stock": 2, "opensAt": "2027-01-16T08:00:01+08:00", "holdMs": 60000 });
    let expected = json!({
        "sale": "秒/1", "stock": 2, "perBuyer": 1, "opensAt": "2027-01-16T00:00:01Z",
        "closesAt": null, "holdMs": 60000, "available": 2, "held": 0, "confirmed": 0, "orders": 0,
    });
    assert_eq!(put(&server, sale, terms.clone()).json(), expected);
    assert_eq!(admin.get("/v1/sales").json(), json!([expected]));

    let mut outcome = |buyer, request| {
        let reply = buy(&mut api, sale, buyer, request);
        format!("{} {}", reply.status(), text(&reply.json(), "outcome"))
    };
    assert_eq!(outcome("a", "1"), "409 not-open");
    server.clock.advance(Duration::from_secs(1));
    assert_eq!(
        [
            outcome("a", "1"),
            outcome("a", "1"),
            outcome("a", "2"),
            outcome("b", "1"),
            outcome("c", "1")
        ],
        ["200 won", "200 won", "409 buyer-limit", "200 won", "409 sold-out"]
    );
    assert_eq!(put(&server, sale, terms).json()["available"], 0);
    assert_eq!(put(&server, sale, json!({ "stock": 1 })).status(), 409);

    let orders = format!("/v1/sales/{sale}/orders");
    let first = api.post(&format!("{orders}/claim"), "").json()["orders"][0].take();
    let second =
        api.post(&format!("{orders}/claim"), json!({ "count": 9 })).json()["orders"][0].take();
    let [a, b] = [&first, &second].map(|order| format!("{orders}/{}", text(order, "order")));
    assert_eq!(first["order"], buy(&mut api, sale, "a", "1").json()["order"]);
    assert_eq!(first["expiresAt"], "2027-01-16T00:01:01Z");
    assert_eq!(api.post(&format!("{a}/confirm"), "").json()["state"], "confirmed");
    assert_eq!(api.post(&format!("{a}/release"), "").status(), 409);

    server.clock.advance(Duration::from_secs(60));
    let late = api.post(&format!("{b}/confirm"), "");
    assert_eq!(
        (late.status(), text(&late.json(), "message")),
        (409, "the order is already expired".into())
    );
    assert_eq!(api.get(&b).json()["state"], "expired");
    assert_eq!(counts(&mut api, sale), [1, 0, 1]);

    assert_eq!(api.request("DELETE", &format!("/v1/sales/{sale}"), &[], "").status(), 405);
    assert_eq!(admin.request("DELETE", &format!("/v1/sales/{sale}"), &[], "").status(), 200);
    assert_eq!(api.get(&a).status(), 404);
}

#[test]
fn a_purchase_passes_the_rules_and_a_winners_retry_skips_them_at_any_node() {
    let rules = "rules: [{ name: hot, match: { via: sale }, key: sale, limit: 2/min }]";
    let redis = RedisServer::start();
    let embedded = Setup::new(rules).start();
    let nodes = [(); 2].map(|()| on_redis(&redis, rules).start());
    for (first, other) in [(&embedded, &embedded), (&nodes[0], &nodes[1])] {
        let (mut api, mut elsewhere) = (first.connect("api"), other.connect("api"));
        assert!(
            (0..5).all(|_| buy(&mut api, "s", "a", "1").status() == 404),
            "this charges nothing"
        );
        put(first, "s", json!({ "stock": 1 }));
        let mut in_chinese = |buyer| {
            let body = json!({ "buyer": buyer, "requestId": 1 }).to_string();
            api.request("POST", "/v1/sales/s/buy", &[("accept-language", "zh-CN")], body)
        };
        let [won, sold_out, refused] = [7, 8, 9].map(&mut in_chinese);
        assert_eq!(won.json()["message"], "抢购成功，订单生成中...");
        assert_eq!(sold_out.json(), json!({ "outcome": "sold-out", "message": "商品已售罄" }));
        assert_eq!((refused.status(), refused.header("retry-after")), (429, Some("60")));
        assert_eq!(
            refused.json(),
            json!({ "outcome": "refused", "message": "人数过多，请稍后再试", "rule": "hot", "retryAfterMs": 60000.0 })
        );

        assert_eq!(buy(&mut elsewhere, "s", "7", "1").json()["order"], won.json()["order"]);
        assert_eq!(buy(&mut elsewhere, "s", "7", "2").status(), 429);
    }
}

#[test]
fn a_long_wrong_body_is_refused_in_little_memory() {
    let setup = Setup::new(NO_RULES);
    let process = setup.spawn();
    let before = process.resident_bytes();
    let body = format!(r#"{{"buyer": [{}1]}}"#, r#"{"":0},"#.repeat(500_000));
    let reply = setup.connect("api").post("/v1/sales/s/buy", body);
    assert!(reply.status() == 400 && reply.text().contains("buyer: "), "{}", reply.text());
    assert!(process.resident_bytes() < before + (100 << 20));
}

#[test]
fn bad_input_names_its_field() {
    let server = Setup::new(NO_RULES).start();
    put(&server, "s", json!({ "stock": 5 }));
    for (path, body, field) in [
        ("", r#"{"stock": -1}"#, "stock"),
        ("", r#"{"stock": 1000000001}"#, "stock"),
        ("", r#"{"stock": 1e30}"#, "stock"),
        ("", r#"{"stock": 1.5}"#, "stock"),
        ("", r#"{"perBuyer": 1}"#, "stock"),
        ("", r#"{"stock": 1, "per_buyer": 1}"#, "per_buyer"),
        ("", r#"{"stock": 1, "opensAt": "2030-01-01 10:00"}"#, "opensAt"),
        ("", r#"{"stock": 1, "closesAt": 1900000000}"#, "closesAt"),
        ("/buy", r#"{"buyer": "a", "requestId": "r", "quantity": -1}"#, "quantity"),
        ("/buy", r#"{"buyer": "a", "requestId": "r", "quantity": 0}"#, "quantity"),
        (
            "/buy",
            r#"{"buyer": "a", "requestId": "r", "quantity": 18446744073709551615}"#,
            "quantity",
        ),
        ("/buy", r#"{"buyer": "", "requestId": "r"}"#, "buyer"),
        ("/buy", r#"{"buyer": null, "requestId": "r"}"#, "buyer"),
        ("/buy", r#"{"buyer": "a"}"#, "requestId"),
        ("/orders/claim", r#"{"count": 101}"#, "count"),
        ("/orders/claim", r#"{"claimMs": -5}"#, "claimMs"),
    ] {
        let (port, method) = if path.is_empty() { ("admin", "PUT") } else { ("api", "POST") };
        let reply = server.connect(port).request(method, &format!("/v1/sales/s{path}"), &[], body);
        assert!(reply.status() == 400 && reply.text().contains(field), "{body}: {}", reply.text());
    }
    assert_eq!(put(&server, "%FF", json!({ "stock": 1 })).status(), 400);
    assert_eq!(counts(&mut server.connect("api"), "s"), [5, 0, 0]);
}

#[test]
fn only_an_operator_can_make_a_sale() {
    let server = Setup::new(NO_RULES).start();
    let (path, body) = ("/v1/sales/s", r#"{"stock": 1}"#);
    assert_eq!(server.connect("api").request("PUT", path, &[], body).status(), 405);
    let from_a_page = [("origin", "https://shop.example")];
    assert_eq!(server.connect("admin").request("PUT", path, &from_a_page, body).status(), 403);
    assert_eq!(server.connect("admin").get("/v1/sales").json(), json!([]));
}

#[test]
fn with_redis_away_a_purchase_gets_503_whatever_on_failure_says() {
    for on_failure in ["local", "allow", "refuse"] {
        let store = format!("{{ url: 'redis://{}', on_failure: {on_failure} }}", free_address());
        let server = Setup::new(&format!("store: {store}\n{NO_RULES}")).start();
        let reply = buy(&mut server.connect("api"), "s", "a", "1");
        assert_eq!((reply.status(), text(&reply.json(), "outcome")), (503, "unavailable".into()));
    }
}

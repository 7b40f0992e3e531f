use std::sync::Arc;

use penstock::store::MemoryStore;
use penstock::{ManualClock, Refused, function};
use penstock_macros::rate_limited;
use penstock_policy::{Config, Gate};

const RULES: &str = r#"
rules:
  - name: hot-product
    match: { resource: buy }
    key: product
    limit: 2/min
    overrides: { "1001": { limit: 1/min } }
  - { name: search, match: { resource: "search-*" }, key: [user, region], limit: 1/s, queue: 5 }
  - { name: nested, match: { resource: nested }, concurrency: 3 }
  - { name: by-tenant, match: { resource: report }, key: tenant, limit: 1/s }
  - { name: all, limit: 1000/s }
  - { name: per-ip, key: ip, limit: 1/day }
"#;

struct Order {
    product: &'static str,
}

#[rate_limited(name = "buy", key = order.product)]
fn buy(order: Order) -> Result<(), Refused> {
    Ok(())
}

#[rate_limited(name = "search-books", key = (user, region))]
async fn search(user: u64, region: &str) -> Result<(), Refused> {
    Ok(())
}

#[rate_limited(name = "nested", on_refusal = |_| depth)]
fn descend(depth: u32) -> u32 {
    descend(depth + 1)
}

#[rate_limited(name = "report", key = user)]
fn report(user: &str) -> Result<(), Refused> {
    Ok(())
}

#[rate_limited(name = "biy")]
fn misspelt() -> Result<(), Refused> {
    Ok(())
}

fn bought(product: &'static str) -> usize {
    (0..5).filter(|_| buy(Order { product }).is_ok()).count()
}

/// One test, since a process has one set of rules.
#[tokio::test]
async fn named_functions_follow_the_installed_rules_and_are_never_unlimited() {
    let problem = |result: Result<(), Refused>| result.unwrap_err().to_string();
    assert!(problem(buy(Order { product: "1" })).contains("`buy` cannot be limited: no rules"));

    let time = ManualClock::new().auto_advance();
    let policy = |text: &str| Config::parse(text, "rules.yaml").unwrap().policy;
    let gate = Gate::new(policy(RULES), Arc::new(MemoryStore::new(time.clock(), 1 << 20)));
    function::install_with_clock(gate.clone(), time.clock());

    assert_eq!(["1", "1001", ""].map(bought), [2, 1, 2]);
    assert_eq!((descend(0), descend(0)), (3, 3));
    assert!(problem(misspelt()).contains("no rule names it"));
    assert!(problem(report("alice")).contains("a `key` that the function does not give"));

    for region in ["eu", "us", "eu", "eu"] {
        tokio::spawn(search(7, region)).await.unwrap().unwrap();
    }
    assert_eq!(time.elapsed().as_secs(), 2);

    gate.swap(policy(&RULES.replace("2/min", "5/min")));
    assert_eq!(bought("1"), 3);

    gate.swap(policy(&RULES.replace("key: tenant", "key: tenant, if_missing: refuse")));
    assert!(problem(report("alice")).contains("that the call does not give"));
}

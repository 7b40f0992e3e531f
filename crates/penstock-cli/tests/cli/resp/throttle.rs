use std::time::Duration;

use penstock_harness::redis::RedisServer;
use serde::Deserialize;
use serde_json::json;

use super::{Redis, assert_error, serve};
use crate::support::{AMPLE, Running, Setup, in_parallel};

/// The scenarios in which redis-cell's own rounding shows.
const MISROUNDED: [&str; 11] = [
    "exact-boundary",
    "rounding-under-1ms",
    "third-of-a-second",
    "seven-per-minute",
    "million-per-second",
    "interval-under-1us",
    "fraction-of-us-interval",
    "random-19",
    "random-20",
    "random-27",
    "random-41",
];

#[derive(Deserialize)]
struct Scenario {
    id: String,
    max_burst: i64,
    count: i64,
    period_s: i64,
    ops: Vec<Op>,
}

#[derive(Deserialize)]
struct Op {
    t_us: i64,
    quantity: i64,
    args: Option<[i64; 3]>,
    reply: Option<[i64; 5]>,
}

/// The reply in exact arithmetic. `full_at` counts time in parts of a microsecond, `count` to each.
fn exact(full_at: &mut i64, [max_burst, count, period]: [i64; 3], op: &Op) -> [i64; 5] {
    let (now, second, limit) = (op.t_us * count, 1_000_000 * count, max_burst + 1);
    let gap = period * 1_000_000;
    let seconds = |time: i64| (time + second - 1) / second;
    let charged = now.max(*full_at) + op.quantity * gap;
    let early = charged - limit * gap - now;
    if early <= 0 {
        *full_at = charged;
    }
    let debt = (*full_at - now).max(0);
    let retry = if early > 0 && op.quantity <= limit { seconds(early) } else { -1 };
    [(early > 0).into(), limit, (limit * gap - debt) / gap, retry, seconds(debt)]
}

fn in_both_stores(test: impl Fn(&Running)) {
    test(&serve(AMPLE));
    let redis = RedisServer::start();
    test(&serve(&format!("store: {{ url: '{}', timeout: 30s }}\n{AMPLE}", redis.url())));
}

#[test]
fn replies_are_redis_cells_but_for_its_rounding() {
    in_both_stores(run_scenarios);
}

fn run_scenarios(server: &Running) {
    let mut redis = Redis::connect(server);
    let scenarios = include_str!("../../cases/redis-cell-replies.jsonl").lines();
    assert_eq!(scenarios.clone().count(), 53);
    for line in scenarios {
        let Scenario { id, max_burst, count, period_s, ops } = serde_json::from_str(line).unwrap();
        let (mut now, mut full_at) = (0, 0);
        for (step, op) in ops.iter().enumerate() {
            server.clock.advance(Duration::from_micros((op.t_us - now).try_into().unwrap()));
            now = op.t_us;
            let terms @ [burst, count, period] = op.args.unwrap_or([max_burst, count, period_s]);
            let reply =
                redis.call(&format!("CL.THROTTLE {id} {burst} {count} {period} {}", op.quantity));
            match op.reply {
                None => assert_error(&reply, "Cell error: "),
                Some(_) if MISROUNDED.contains(&id.as_str()) => {
                    assert_eq!(reply, json!(exact(&mut full_at, terms, op)), "{id}, step {step}");
                }
                Some(recorded) => assert_eq!(reply, json!(recorded), "{id}, step {step}"),
            }
        }
    }
}

#[test]
fn a_pipeline_is_answered_in_order_whatever_it_mixes() {
    in_both_stores(|server| {
        let take = "cl.throttle k 1 1 10";
        let commands =
            [take, take, "PING", take, "CL.THROTTLE k 1 1 10 -1", take, "CL.THROTTLE k", take];
        let replies = Redis::connect(server).pipeline(&commands);
        let (one_left, none_left) = (json!([0, 2, 1, -1, 10]), json!([0, 2, 0, -1, 20]));
        let refused = json!([1, 2, 0, 10, 20]);
        assert_eq!(
            json!(replies[..6]),
            json!([one_left, none_left, "PONG", refused, one_left, none_left])
        );
        assert_error(&replies[6], "Cell error: usage");
        assert_eq!(replies[7], refused);
    });
}

#[test]
fn racing_pipelines_get_exactly_the_limit() {
    in_both_stores(|server| {
        let granted = in_parallel(8, || {
            let replies = Redis::connect(server).pipeline(&["CL.THROTTLE hot 499 1 60"; 200]);
            replies.iter().filter(|reply| reply[0] == 0).count()
        });
        assert_eq!(granted.iter().sum::<usize>(), 500);
    });
}

#[test]
fn an_argument_out_of_range_is_named_and_charges_nothing() {
    in_both_stores(|server| {
        let mut redis = Redis::connect(server);
        let (most, least) = (i64::MAX, i64::MIN);
        redis.fails("CL.THROTTLE k 1.5 1 1", "Cell error: max_burst must be an integer, not '1.5'");
        redis.fails("CL.THROTTLE k -2 1 1", "Cell error: max_burst must be at least -1");
        redis.fails("CL.THROTTLE k 1 -1 1", "Cell error: count must be at least 1");
        redis.fails(
            "CL.THROTTLE k 1 1 1 \r\n",
            r"Cell error: quantity must be an integer, not '\r\n'",
        );
        for terms in [format!("{most} 1 1"), format!("1 {most} 1"), format!("1 1 {most}")] {
            redis.fails(&format!("CL.THROTTLE k {terms}"), "Cell error: ");
        }
        redis.fails(&format!("CL.THROTTLE k 1 1 1 {least}"), "Cell error: the refund is more");
        assert_eq!(redis.call(&format!("CL.THROTTLE k 1 1 1 {most}")), json!([1, 2, 2, -1, 0]));
    });
}

#[test]
fn a_change_of_terms_keeps_the_debt_as_time() {
    in_both_stores(|server| {
        let mut redis = Redis::connect(server);
        assert_eq!(redis.call("CL.THROTTLE k 4 1 10 5"), json!([0, 5, 0, -1, 50]));
        assert_eq!(redis.call("CL.THROTTLE k 4 2 10 0"), json!([1, 5, 0, 25, 50]));
        assert_eq!(redis.call("CL.THROTTLE k 19 2 10 -2"), json!([0, 20, 12, -1, 40]));
    });
}

#[test]
fn del_forgets_a_key_and_databases_are_apart() {
    in_both_stores(|server| {
        let take = "CL.THROTTLE k 0 1 60";
        let commands = [take, "SELECT 1", take, "DEL k other k", take, "SELECT 0", take];
        let (granted, refused) = (json!([0, 1, 0, -1, 60]), json!([1, 1, 0, 60, 60]));
        let replies = Redis::connect(server).pipeline(&commands);
        assert_eq!(json!(replies), json!([granted, "OK", granted, 1, granted, "OK", refused]));
    });
}

#[test]
fn usage_survives_a_restart() {
    let setup = Setup::new(AMPLE).listen("resp");
    for limited in [0, 1] {
        let _server = setup.serve(penstock::Clock::system());
        assert_eq!(Redis::connect(&setup).call("CL.THROTTLE k 0 1 3600")[0], limited);
    }
}

#[test]
fn a_store_that_is_away_and_told_to_refuse_is_an_error() {
    let away = RedisServer::not_started("");
    let server = serve(&format!("store: {{ url: '{}', on_failure: refuse }}\n{AMPLE}", away.url()));
    let mut redis = Redis::connect(&server);
    for command in ["CL.THROTTLE k 1 1 1", "CL.THROTTLE k 1 1 1 -1", "DEL k"] {
        redis.fails(command, "ERR the store is unavailable");
    }
}

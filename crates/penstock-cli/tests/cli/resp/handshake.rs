use std::process::Command;

use serde_json::json;

use super::{Redis, assert_error, serve};
use crate::support::{AMPLE, Running};

const TOKEN: &str = "a-token-for-the-api";

fn guarded() -> Running {
    serve(&format!("api_token: {TOKEN}\nrules: [{{ name: users, key: user, limit: 5/min }}]"))
}

#[test]
fn redis_cli_works_in_both_protocols() {
    let server = guarded();
    let cli = |words: &str| {
        let mut command = Command::new("redis-cli");
        command.args(["-h", "127.0.0.1", "-p", &server.address("resp").port().to_string()]);
        let output = command.args(words.split(' ')).output().expect("cannot run redis-cli");
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(cli("CL.THROTTLE user123 15 30 60").starts_with("NOAUTH"));
    assert_eq!(cli(&format!("-a {TOKEN} CL.THROTTLE user123 15 30 60")), "0\n16\n15\n-1\n2\n");
    assert_eq!(cli(&format!("-3 -a {TOKEN} CL.THROTTLE user123 15 30 60")), "0\n16\n14\n-1\n4\n");
    let verdict = cli(&format!("-3 --user default -a {TOKEN} -n 2 PENSTOCK.CHECK user 张三"));
    assert!(verdict.starts_with(r#"{"allowed":true,"#) && verdict.contains(r#""remaining":4"#));
}

#[test]
fn the_greetings_of_mainstream_clients_are_answered() {
    let server = serve(AMPLE);
    let mut redis = Redis::connect(&server);
    let replies = redis.pipeline(&[
        "hello 3 setname worker",
        "CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type none",
        "CLIENT SETINFO LIB-NAME node-redis",
        "info",
        "COMMAND DOCS",
        "CONFIG GET save",
        "PING hi",
    ]);
    assert_eq!((&replies[0]["proto"], &replies[0]["role"]), (&json!(3), &json!("master")));
    assert_error(&replies[1], "ERR unknown subcommand");
    assert!(replies[3].as_str().unwrap().contains("\r\nloading:0\r\n"));
    assert_eq!(
        [2, 4, 5, 6].map(|n| &replies[n]),
        [&json!("OK"), &json!({}), &json!({}), &json!("hi")]
    );

    redis.fails("HELLO 4", "NOPROTO");
    redis.fails("GET k", "ERR unknown command 'GET'");
    assert_eq!(redis.call("HELLO 2")[1], "penstock");
    redis.0.send("\r\nPING\nquit\r\nPING\r\n");
    assert_eq!(redis.0.until_closed(), b"+PONG\r\n+OK\r\n");
}

#[test]
fn nothing_runs_before_the_token_is_given() {
    let server = guarded();
    let mut redis = Redis::connect(&server);
    let take = "CL.THROTTLE k 0 1 60";
    redis.fails("AUTH wrong", "WRONGPASS");
    redis.fails("HELLO 3 AUTH default wrong", "WRONGPASS");
    for command in [take, "PENSTOCK.CHECK user a", "PENSTOCK.PEEK", "DEL k", "MULTI", "HELLO 3"] {
        redis.fails(command, "NOAUTH");
    }
    let replies = redis.pipeline(&[&format!("HELLO 3 AUTH anyone {TOKEN}"), take]);
    assert_eq!(replies[1], json!([0, 1, 0, -1, 60]));
}

#[test]
fn a_transaction_runs_at_exec_or_not_at_all() {
    let server = serve(AMPLE);
    let mut redis = Redis::connect(&server);
    let take = "CL.THROTTLE k 1 1 60";
    assert_eq!(redis.pipeline(&["MULTI", take, "DISCARD"]), ["OK", "QUEUED", "OK"]);
    redis.fails("EXEC", "ERR there is no MULTI");

    let long = format!("ECHO {}", "x".repeat(60_000));
    let replies = redis.pipeline(&[&["MULTI", take][..], &[long.as_str(); 18], &["EXEC"]].concat());
    assert_error(&replies[19], "ERR a transaction holds at most");
    assert_error(&replies[20], "EXECABORT");

    let replies = redis.pipeline(&["MULTI", take, "PING", take, "EXEC"]);
    assert_eq!(replies[4], json!([[0, 2, 1, -1, 60], "PONG", [0, 2, 0, -1, 120]]));
}

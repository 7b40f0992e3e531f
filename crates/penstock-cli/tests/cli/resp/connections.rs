use std::io::Write;
use std::time::Duration;

use penstock_harness::process::Signal;
use penstock_harness::wait;
use serde_json::json;

use super::{Redis, assert_error, encode, serve};
use crate::support::{AMPLE, Setup};

#[test]
fn a_bad_frame_gets_a_protocol_error_after_the_replies_before_it() {
    let server = serve(AMPLE);
    let endless = format!("*9\r\n{}", format!("$9000\r\n{}\r\n", "x".repeat(9000)).repeat(8));
    for (frame, why) in [
        ("*1\r\n$2147483647\r\n", "a command may have at most 64 KiB"),
        (&endless, "a command may have at most 64 KiB"),
        ("*2147483647\r\n", "a command may have at most 1024 words"),
        ("*99999999999999999999\r\n", "invalid length"),
        ("*1\r\n$-1\r\n", "invalid length"),
        ("*1\r\n*1\r\n", "expected '$'"),
        ("*1\r\n$2\r\nPING\r\n", "a word is longer"),
        (&"x".repeat(5000), "an inline command may have at most"),
        ("CL.THROTTLE \"a b\" 1 1 1\r\n", "an inline command cannot have quotes"),
        ("\x16\x03\x01\x02\0\nPING\n", "an inline command must be text"),
        ("POST / HTTP/1.1\r\n\r\nPING\r\n", "this port speaks the Redis protocol"),
    ] {
        let mut redis = Redis::connect(&server);
        redis.0.send(encode("CL.THROTTLE k 0 1 1 0") + frame);
        assert_eq!(redis.reply(), json!([0, 1, 1, -1, 0]));
        assert_error(&redis.reply(), &format!("ERR Protocol error: {why}"));
        assert!(redis.0.until_closed().is_empty());
    }
}

#[test]
fn a_pipeline_may_be_longer_than_any_buffer() {
    let server = serve(AMPLE);
    let replies = Redis::connect(&server).pipeline(&["CL.THROTTLE k 4999 1 60"; 5000]);
    assert!(replies.iter().map(|reply| reply[2].as_i64().unwrap()).eq((0..5000).rev()));
}

#[test]
fn a_client_that_never_reads_is_dropped_and_grows_nothing() {
    let setup = Setup::new(&format!("timeouts: {{ client: 500ms }}\n{AMPLE}")).listen("resp");
    let process = setup.spawn();
    let (client, before) = (setup.connect("resp"), process.resident_bytes());
    let commands = encode(&format!("ECHO {}", "x".repeat(1000))).repeat(1000);
    let mut peak = before;
    let megabytes = (0..512)
        .take_while(|_| client.stream().write_all(commands.as_bytes()).is_ok())
        .inspect(|_| peak = peak.max(process.resident_bytes()))
        .count();
    assert!(megabytes < 128, "it took {megabytes} MB that it could not answer");
    assert!(peak - before < 16 << 20, "it grew by {} bytes", peak - before);
}

#[test]
fn only_a_client_that_owes_something_is_timed_out() {
    let server = serve(&format!("api_token: a-long-token\ntimeouts: {{ client: 1s }}\n{AMPLE}"));
    let [mut pooled, mut stalled, mut stranger] = [(); 3].map(|()| Redis::connect(&server));
    assert_eq!([&mut pooled, &mut stalled].map(|it| it.call("AUTH a-long-token")), ["OK", "OK"]);
    stalled.0.send("*1\r\n$4\r\nPI");
    wait::until("the stranger is closed", || !stranger.0.send("PING\r\n"));
    assert!(stalled.0.until_closed().is_empty());
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(pooled.call("PING"), "PONG");
}

#[test]
fn past_the_cap_a_client_is_told_as_redis_would() {
    let server = serve(&format!("max_connections: 1\n{AMPLE}"));
    let mut first = Redis::connect(&server);
    assert_eq!(first.call("PING"), "PONG");
    Redis::connect(&server).fails("PING", "ERR max number of clients reached");
}

#[test]
fn the_drain_closes_idle_connections_and_finishes_a_begun_command() {
    let setup = Setup::new(AMPLE).listen("resp");
    let mut process = setup.spawn();
    let [mut idle, mut busy] = [(); 2].map(|()| Redis::connect(&setup));
    assert_eq!(idle.call("PING"), "PONG");
    busy.0.send("PING\r\nECHO la");
    assert_eq!(busy.reply(), "PONG");

    process.signal(Signal::TERM);
    assert!(idle.0.until_closed().is_empty());
    busy.0.send("st\r\n");
    assert_eq!(busy.reply(), "last");
    assert!(process.wait().success());
}

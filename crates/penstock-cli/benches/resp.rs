//! Server CPU per decision over the Redis protocol, beside Redis running a Lua token bucket.
#![allow(clippy::unwrap_used, reason = "a broken set-up should fail the benchmark")]

mod support;

use std::io::Write;
use std::process::Command;

use penstock_harness::bench::{Goal, compare, interleave, wanted};
use penstock_harness::load::{Load, scatter};
use penstock_harness::process::{LOAD_CORE, SERVER_CORE, pin_this_thread};
use penstock_harness::redis::RedisServer;
use support::{CONNECTIONS, Contender, KEYS, REQUESTS, ROUNDS, penstock};

/// The usual recipe, with `CL.THROTTLE`'s arguments and reply.
const TOKEN_BUCKET: &str = "
local capacity, rate = ARGV[1] + 1, ARGV[2] / ARGV[3]
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local state = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens = math.min(capacity, (state[1] or capacity) + (now - (state[2] or now)) * rate)
if tokens < 1 then
  return {1, capacity, 0, math.ceil((1 - tokens) / rate), math.ceil((capacity - tokens) / rate)}
end
local reset = math.ceil((capacity - tokens + 1) / rate)
redis.call('HSET', KEYS[1], 'tokens', tokens - 1, 'at', now)
redis.call('EXPIRE', KEYS[1], reset)
return {0, capacity, math.floor(tokens - 1), -1, reset}";

/// One permit a minute, so that both servers keep every key throughout.
const TERMS: &str = "$3\r\n999\r\n$1\r\n1\r\n$2\r\n60\r\n";

fn main() {
    // Redis stays on the core of the thread that starts it.
    pin_this_thread(SERVER_CORE);
    let redis = RedisServer::start();
    pin_this_thread(LOAD_CORE);
    let port = redis.address().port().to_string();
    let loaded =
        Command::new("redis-cli").args(["-p", &port, "SCRIPT", "LOAD", TOKEN_BUCKET]).output();
    let script = String::from_utf8(loaded.unwrap().stdout).unwrap();
    let (server, address, _folder) = penstock("resp", "user", "");

    let throttle = "*5\r\n$11\r\nCL.THROTTLE\r\n".to_owned();
    let evalsha = format!("*7\r\n$7\r\nEVALSHA\r\n$40\r\n{}\r\n$1\r\n1\r\n", script.trim());
    let [throttle, evalsha] = [throttle, evalsha].map(|command| {
        move |n, out: &mut Vec<u8>| {
            write!(out, "{command}$24\r\nclient-{:017}\r\n{TERMS}", scatter(n, KEYS)).unwrap();
        }
    });
    for (pipeline, requests, goal) in [(1, REQUESTS, 2.0), (16, 32_000, 8.0), (64, 32_000, 15.0)] {
        let name = format!("CL.THROTTLE, pipeline {pipeline}, CPU per decision");
        if !wanted(&name) {
            continue;
        }
        let load = |address| Load::connect(address, CONNECTIONS, five_integers).pipeline(pipeline);
        let mut ours = Contender::warm_over(&server, load(address), requests, &throttle);
        let mut theirs =
            Contender::warm_over(redis.process(), load(redis.address()), requests, &evalsha);
        let [ours, theirs] = interleave(ROUNDS, [&mut || ours.micros(), &mut || theirs.micros()]);
        compare(&name, "µs", ours, ("Redis with Lua", theirs), Goal::TimesBetter(goal));
    }
}

/// Frames a reply, and counts it as 200 if it grants.
fn five_integers(received: &[u8]) -> Option<(usize, u16)> {
    assert!(!received.starts_with(b"-"), "{}", received.escape_ascii());
    let (end, _) = received.iter().enumerate().filter(|&(_, &byte)| byte == b'\n').nth(5)?;
    Some((end + 1, if received.starts_with(b"*5\r\n:0\r\n") { 200 } else { 429 }))
}

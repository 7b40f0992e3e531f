//! Server CPU per decision over gRPC, beside throttlecrab-server's own gRPC service.
#![allow(clippy::unwrap_used, reason = "a broken set-up should fail the benchmark")]

mod support;

use std::cell::Cell;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::StreamExt;
use h2::client::SendRequest;
use http::{Request, Uri};
use penstock_harness::bench::{Goal, compare, interleave, wanted};
use penstock_harness::load::scatter;
use penstock_harness::ports::free_address;
use penstock_harness::process::{LOAD_CORE, Process, SERVER_CORE, on_core, pin_this_thread};
use penstock_harness::wait::PATIENCE;
use support::{KEYS, REQUESTS, ROUNDS, penstock};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

const NAME: &str = "gRPC, 4 connections of 64 streams, CPU per decision";
const CONNECTIONS: usize = 4;
const STREAMS: usize = 64;

/// A method, and its request in protobuf before and after a key of 24 bytes.
struct Method {
    path: &'static str,
    around_key: [&'static [u8]; 2],
}

/// The domain `edge` and one descriptor, `user`.
const OURS: Method = Method {
    path: "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
    around_key: [b"\x0a\x04edge\x12\x22\x0a\x20\x0a\x04user\x12\x18", b""],
};
/// A burst of 1,000, 100 in a period of 1 s, and a quantity of 1.
const THEIRS: Method = Method {
    path: "/throttlecrab.RateLimiter/Throttle",
    around_key: [b"\x0a\x18", b"\x10\xe8\x07\x18\x64\x20\x01\x28\x01"],
};
/// Both services begin a grant with field 1 set to 1, and go on to state the limit.
const GRANTED: &[u8] = b"\x08\x01";
const SHORTEST_WITH_LIMIT: usize = 8;

fn main() {
    if !wanted(NAME) {
        return;
    }
    pin_this_thread(LOAD_CORE);
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let peer_address = free_address();
    let mut command = on_core(SERVER_CORE, "throttlecrab-server");
    command.args(["--grpc", "--grpc-host", "127.0.0.1", "--grpc-port"]);
    let peer = Process::serving(command.arg(peer_address.port().to_string()), peer_address);
    let (server, address, _folder) = penstock("grpc", "user", "");

    let ours = Caller::warm(&runtime, address, OURS);
    let theirs = Caller::warm(&runtime, peer_address, THEIRS);
    let [ours, theirs] = interleave(
        ROUNDS,
        [&mut || server.cpu_micros_each(|| ours.run(REQUESTS)), &mut || {
            peer.cpu_micros_each(|| theirs.run(REQUESTS))
        }],
    );
    compare(NAME, "µs", ours, ("throttlecrab-server", theirs), Goal::TimesBetter(1.5));
}

struct Caller<'a> {
    runtime: &'a Runtime,
    connections: [SendRequest<Bytes>; CONNECTIONS],
    uri: Uri,
    method: Method,
    sent: Cell<u64>,
}

impl<'a> Caller<'a> {
    fn warm(runtime: &'a Runtime, address: SocketAddr, method: Method) -> Self {
        let connect = async || {
            let stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (sender, connection) = h2::client::handshake(stream).await.unwrap();
            tokio::spawn(connection);
            sender
        };
        let connections = std::array::from_fn(|_| runtime.block_on(connect()));
        let uri = format!("http://{address}{}", method.path).parse().unwrap();
        let caller = Self { runtime, connections, uri, method, sent: Cell::new(0) };
        caller.run(REQUESTS * 10);
        caller
    }

    /// Makes this many calls, keeping every stream busy.
    fn run(&self, calls: u64) -> u64 {
        let streams = self.connections.iter().map(|connection| {
            futures_util::stream::iter(0..calls / CONNECTIONS as u64)
                .for_each_concurrent(STREAMS, |_| self.call(connection.clone()))
        });
        let all = futures_util::future::join_all(streams);
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, all).await }).unwrap();
        calls
    }

    async fn call(&self, connection: SendRequest<Bytes>) {
        let key = format!("client-{:017}", scatter(self.sent.replace(self.sent.get() + 1), KEYS));
        let [before, after] = self.method.around_key;
        let prefix = [0, 0, 0, 0, (before.len() + key.len() + after.len()) as u8];
        let head = Request::post(&self.uri).header("content-type", "application/grpc");
        let head = head.header("te", "trailers").body(()).unwrap();
        let (response, mut body) =
            connection.ready().await.unwrap().send_request(head, false).unwrap();
        body.send_data([&prefix, before, key.as_bytes(), after].concat().into(), true).unwrap();

        let (mut body, mut reply) = (response.await.unwrap().into_body(), Vec::new());
        while let Some(data) = body.data().await {
            reply.extend_from_slice(&data.unwrap());
        }
        body.flow_control().release_capacity(reply.len()).unwrap();
        let message = &reply[prefix.len()..];
        assert!(message.starts_with(GRANTED) && message.len() >= SHORTEST_WITH_LIMIT);
        assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
    }
}

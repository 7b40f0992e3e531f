//! What the layer adds to a request, beside tower_governor.
#![allow(clippy::unwrap_used, reason = "a broken set-up should fail the benchmark")]

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;
use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use http::{HeaderName, HeaderValue, Request, Response};
use penstock::{KeyedLimiter, Limit, LimitBuilder};
use penstock_harness::bench::{Goal, compare, figure, interleave, wanted};
use penstock_harness::load::scatter;
use penstock_tower::{Header, Key, RateLimitLayer};
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

const ROUNDS: usize = 15;
const REQUESTS: u64 = 200_000;
/// More than any client sends. It refills at one a second, so keys stay in use and none is refused.
const BURST: u32 = 5_000;

fn main() {
    let service = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    for clients in [1_000, 100_000] {
        let name = format!("layer, {clients} clients, added per request");
        if wanted(&name) {
            let (ours, theirs) = (same_headers().layer(service), governor().layer(service));
            side_by_side(&name, clients, service, ours, theirs, Goal::AtMost(0.5));
        }
    }

    let name = "floor: a check and two constant headers";
    if wanted(name) {
        let limiter = KeyedLimiter::new(limit()).unwrap();
        let by_hand = service_fn(|request: Request<Body>| {
            let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().unwrap();
            assert!(limiter.check(&peer.ip()).is_allowed());
            let (mut response, value) =
                (Response::new(Body::empty()), const { HeaderValue::from_static("1") });
            response
                .headers_mut()
                .insert(const { HeaderName::from_static("x-ratelimit-limit") }, value.clone());
            response
                .headers_mut()
                .insert(const { HeaderName::from_static("x-ratelimit-remaining") }, value);
            ready(Ok::<_, Infallible>(response))
        });
        side_by_side(name, 1_000, service, by_hand, governor().layer(service), Goal::None);
    }

    let name = "layer in an axum router, added per request";
    if wanted(name) {
        let router = || Router::new().route("/", axum::routing::get(async || ())).with_state(());
        let ours = router().layer(same_headers()).with_state(());
        let theirs = router().layer(governor()).with_state(());
        side_by_side(name, 1_000, router(), ours, theirs, Goal::None);
    }

    let name = "layer with all five headers, added per request";
    if wanted(name) {
        let (mut bare, mut ours) = (service, penstock().layer(service));
        let [bare, ours] =
            interleave(ROUNDS, [&mut || nanos(&mut bare, 1_000), &mut || nanos(&mut ours, 1_000)]);
        figure(name, "ns", ours - bare, None);
    }
}

fn limit() -> LimitBuilder {
    Limit::of("1/s").burst(BURST.into())
}

fn penstock() -> RateLimitLayer {
    RateLimitLayer::new(limit(), Key::ip()).unwrap()
}

/// The two headers that tower_governor sends.
fn same_headers() -> RateLimitLayer {
    penstock().headers([Header::XLimit, Header::XRemaining])
}

fn governor() -> GovernorLayer<
    tower_governor::key_extractor::PeerIpKeyExtractor,
    governor::middleware::StateInformationMiddleware,
    Body,
> {
    let mut config = GovernorConfigBuilder::default();
    GovernorLayer::new(config.per_second(1).burst_size(BURST).use_headers().finish().unwrap())
}

fn side_by_side(
    name: &str,
    clients: u64,
    mut bare: impl Http,
    mut ours: impl Http,
    mut theirs: impl Http,
    goal: Goal,
) {
    assert_eq!(ours.respond(0).headers().len(), theirs.respond(0).headers().len());
    let [bare, ours, theirs] = interleave(
        ROUNDS,
        [&mut || nanos(&mut bare, clients), &mut || nanos(&mut ours, clients), &mut || {
            nanos(&mut theirs, clients)
        }],
    );
    compare(name, "ns", ours - bare, ("tower_governor", theirs - bare), goal);
}

fn nanos(service: &mut impl Http, clients: u64) -> f64 {
    let start = Instant::now();
    for request in 0..REQUESTS {
        assert_eq!(black_box(service.respond(scatter(request, clients))).status(), 200);
    }
    start.elapsed().as_secs_f64() * 1e9 / REQUESTS as f64
}

/// A service that answers without waiting.
trait Http {
    type Body;

    fn respond(&mut self, client: u64) -> Response<Self::Body>;
}

impl<S: Service<Request<Body>, Response = Response<B>, Error: Debug>, B> Http for S {
    type Body = B;

    #[inline(always)]
    fn respond(&mut self, client: u64) -> Response<B> {
        let mut request = Request::new(Body::empty());
        let peer = SocketAddr::from((Ipv4Addr::from_bits(client as u32), 4711));
        request.extensions_mut().insert(ConnectInfo(peer));
        let response = pin!(self.call(black_box(request)));
        match response.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(response) => response.unwrap(),
            Poll::Pending => unreachable!("nothing here waits"),
        }
    }
}

//! The interfaces that a program calls in its own process.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::Empty;
use penstock::store::{MemoryStore, OnFailure, Store, StoreLimiter};
use penstock::{Clock, KeyedLimiter, Refused};
use penstock_embedded::EmbeddedStore;
use penstock_harness::process::{LOAD_CORE, SERVER_CORE, cpu_time_of, pin_this_thread};
use penstock_harness::wait::PATIENCE;
use penstock_macros::rate_limited;
use penstock_policy::{Config, Gate, Via};
use penstock_redis::RedisStore;
use penstock_tower::RateLimitLayer;
use tokio::runtime::{Builder, Runtime};
use tower_layer::Layer;
use tower_service::Service;

use crate::cases::Interface;
use crate::{Seen, Trial};

#[rate_limited(name = "survey", key = user)]
async fn limited(user: &str) -> Result<(), Refused> {
    Ok(())
}

pub(crate) fn run(trial: Trial<'_>) -> String {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let callers = Callers { trial, runtime };
    let folder = tempfile::tempdir().unwrap();
    let max_memory = trial.case.max_memory.unwrap_or(1 << 30);
    let store = || callers.runtime.block_on(open(trial, folder.path(), max_memory));
    let gate = |store| {
        let config = Config::parse(&trial.case.rules(trial.interface), "rules.yaml");
        Gate::new(config.unwrap().policy, store)
    };
    match trial.interface {
        Interface::Library if trial.redis.is_none() => {
            let limiter =
                KeyedLimiter::builder(trial.case.limit).max_memory(max_memory).build().unwrap();
            callers.measure(async |key| limiter.check(key).is_allowed())
        }
        Interface::Library => {
            let limiter = StoreLimiter::new(store(), "survey", trial.case.limit).unwrap();
            callers.measure(async |key| limiter.check(key).await.is_allowed())
        }
        Interface::Layer => {
            let layer = RateLimitLayer::from_gate(gate(store()), Via::Layer);
            let service = RefCell::new(layer.layer(Hello).with_peer(([192, 0, 2, 1], 4711).into()));
            callers.measure(async |key| {
                let request =
                    Request::get("/api/items").header("x-api-key", key.as_bytes()).body(());
                let response = service.borrow_mut().call(request.unwrap());
                response.await.unwrap().status() == 200
            })
        }
        Interface::Attribute => {
            penstock::function::install(gate(store()));
            let line = callers.measure(async |key| limited(key).await.is_ok());
            // Closes the store, whose threads would otherwise run beside later trials.
            let idle = MemoryStore::new(Clock::system(), max_memory);
            penstock::function::install(gate(Arc::new(idle)));
            line
        }
        served => unreachable!("{served:?} belongs to the binary"),
    }
}

async fn open(trial: Trial<'_>, folder: &Path, max_memory: usize) -> Arc<dyn Store> {
    let Some(redis) = trial.redis else {
        return Arc::new(EmbeddedStore::open(folder, &Clock::system(), max_memory).unwrap());
    };
    let store = RedisStore::builder(&redis.url()).prefix(&trial.prefix()).timeout(PATIENCE);
    Arc::new(store.on_failure(OnFailure::Refuse).connect().await.unwrap())
}

/// One caller, or on Redis as many as there would be connections, all on one thread.
struct Callers<'a> {
    trial: Trial<'a>,
    runtime: Runtime,
}

impl Callers<'_> {
    /// The cost and the waits come from separate runs, since reading the time is not free.
    fn measure(&self, is_granted: impl AsyncFn(&str) -> bool) -> String {
        let (trial, key_of) = (self.trial, self.trial.case.key_of);
        // The store's threads stay on the other core.
        pin_this_thread(SERVER_CORE);
        self.call(&Cell::new(0), trial.keys_to_fill(), |n| n, &is_granted);
        let next = Cell::new(0);
        let send = |calls| self.call(&next, calls, key_of, &is_granted);
        let calls = trial.warm_up(1000, |calls| _ = send(calls));
        let cost = trial.cost(calls, || cpu_time_of(std::process::id()), || _ = send(calls));

        let calls = calls / 2;
        // Filled and then emptied, so that no page is first touched between two calls.
        let waits = RefCell::new(vec![Duration::MAX; calls as usize]);
        waits.borrow_mut().clear();
        let refused = self.call(&next, calls, key_of, &async |key: &str| {
            let start = Instant::now();
            let is_granted = is_granted(key).await;
            waits.borrow_mut().push(start.elapsed());
            is_granted
        });
        pin_this_thread(LOAD_CORE);
        let mut waits = waits.into_inner();
        let (_, &mut p99, longer) = waits.select_nth_unstable(calls as usize * 99 / 100);
        trial.line(calls, &cost, &Seen { refused, p99, worst: *longer.iter().max().unwrap() })
    }

    /// Makes this many calls, numbered from `next`, and says how many were refused.
    fn call(
        &self,
        next: &Cell<u64>,
        calls: u64,
        key_of: fn(u64) -> u64,
        is_granted: &impl AsyncFn(&str) -> bool,
    ) -> u64 {
        let (case, end) = (self.trial.case, next.get() + calls);
        let caller = |_| async {
            let (mut speller, mut refused) = (case.speller(), 0);
            while next.get() < end {
                let key = speller.spell(key_of(next.replace(next.get() + 1)));
                refused += u64::from(!is_granted(key).await);
            }
            refused
        };
        let callers = if self.trial.redis.is_some() { case.connections } else { 1 };
        self.runtime.block_on(join_all((0..callers).map(caller))).iter().sum()
    }
}

/// The service behind the layer.
#[derive(Clone)]
struct Hello;

impl Service<Request<()>> for Hello {
    type Response = Response<Empty<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<()>) -> Self::Future {
        ready(Ok(Response::default()))
    }
}

use std::error::Error;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use penstock::{IntoLimits, Limit, Limiter, ManualClock, Refused};
use penstock_macros::rate_limited;

#[test]
fn a_refused_function_does_not_run() {
    // Cold permits are dearer, so the burst has room for only two.
    #[rate_limited(limit = ["2/h", "100/day"], algorithm = "token-bucket", warm_up = "1s", burst = 3)]
    fn count(calls: &mut u32) -> Result<(), Box<dyn Error>> {
        *calls += 1;
        Ok(())
    }
    let mut calls = 0;
    let refusals = (0..5).filter_map(|_| count(&mut calls).err()).count();
    assert_eq!((calls, refusals), (2, 3));
}

#[test]
fn keys_and_costs_come_from_arguments_whatever_their_names() {
    #[rate_limited(limit = "10/h", key = (limiter, &request), cost = refused)]
    fn send(limiter: u8, request: String, refused: i32) -> Result<String, Refused> {
        Ok(request)
    }
    assert_eq!(send(1, "a".into(), 10), Ok("a".into()));
    assert!(send(1, "a".into(), 1).unwrap_err().retry_after().is_some());
    assert!(send(2, "a".into(), 1).is_ok() && send(1, "b".into(), 1).is_ok());
    assert_eq!(send(3, "a".into(), -1), Err(Refused::TooLarge));
}

#[test]
fn functions_of_one_name_share_a_count_and_must_agree() {
    #[rate_limited(name = "mail", limit = "1/h")]
    fn invite<T>(_: T) -> Result<(), Refused> {
        Ok(())
    }
    #[rate_limited(name = "mail", limit = "1 per hour")]
    fn remind() -> Result<(), Refused> {
        Ok(())
    }
    #[rate_limited(name = "mail", limit = "2/h")]
    fn nag() -> Result<(), Refused> {
        Ok(())
    }
    assert!(invite(1).is_ok() && invite("another type").is_err());
    assert!(matches!(remind(), Err(Refused::Limited { .. })));
    assert!(matches!(nag(), Err(Refused::Misconfigured { resource: "mail", .. })));
}

#[test]
fn a_queue_is_waited_for() {
    #[rate_limited(limit = "1/5ms", queue = 10)]
    fn paced() -> Result<(), Refused> {
        Ok(())
    }
    let start = Instant::now();
    (0..3).for_each(|_| paced().unwrap());
    assert!(start.elapsed() > Duration::from_millis(9));
}

struct Client {
    limiter: Limiter,
    refusals: u32,
}

impl Client {
    fn new(limits: impl IntoLimits) -> (Self, ManualClock) {
        let time = ManualClock::new().auto_advance();
        (Self { limiter: Limiter::with_clock(limits, time.clock()).unwrap(), refusals: 0 }, time)
    }

    #[rate_limited(limiter = self.limiter, on_refusal = Self::busy)]
    async fn get(&mut self, mut path: String) -> String {
        path.push_str(": fresh");
        path
    }

    async fn busy(&mut self, path: String, refused: Refused) -> String {
        self.refusals += 1;
        format!("{path}: {refused}")
    }

    #[rate_limited(limiter = self.limiter, cost = cost, wait = "30s", on_refusal = |_| false)]
    fn impatient(&self, cost: usize) -> bool {
        true
    }

    #[rate_limited(limiter = &self.limiter, wait, on_refusal = |_| ())]
    fn patient(&self) {}
}

#[tokio::test]
async fn a_handler_gets_the_arguments_and_the_refusal() {
    let (mut client, time) = Client::new(Limit::of("1/min").queue(0));
    assert_eq!(client.get("/a".into()).await, "/a: fresh");
    assert_eq!(client.get("/b".into()).await, "/b: the rate limit is reached: retry in 60s");
    assert_eq!((client.refusals, time.elapsed().as_secs()), (1, 0));
}

#[test]
fn wait_waits_up_to_its_deadline() {
    let (client, time) = Client::new(Limit::of("1/20s").burst(2));
    assert_eq!([2, 2, 1].map(|cost| client.impatient(cost)), [true, false, true]);
    client.patient();
    assert_eq!(time.elapsed().as_secs(), 40);
}

#[test]
fn a_slot_is_held_while_the_function_runs() {
    #[rate_limited(concurrency = 2, limit = "100/s", on_refusal = |_| depth)]
    fn descend(depth: u32) -> u32 {
        descend(depth + 1)
    }
    assert_eq!((descend(0), descend(0)), (2, 2));
}

#[async_trait::async_trait]
trait Exporter {
    async fn export(&self, user: &str, finish: bool) -> Result<(), Refused>;
}

#[async_trait::async_trait]
impl Exporter for () {
    #[rate_limited(concurrency = 1, key = Rc::new(user))]
    async fn export(&self, user: &str, finish: bool) -> Result<(), Refused> {
        if finish { Ok(()) } else { std::future::pending().await }
    }
}

#[test]
fn a_returned_future_holds_its_slot_until_it_is_dropped() {
    let mut running = ().export("alice", false);
    assert_eq!((&mut running).now_or_never(), None);
    assert!(().export("alice", true).now_or_never().unwrap().is_err());
    assert!(().export("bob", true).now_or_never().unwrap().is_ok());
    drop(running);
    assert!(().export("alice", true).now_or_never().unwrap().is_ok());
}

//! A limiter on a manual clock, and tasks that run only when woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use penstock::{
    Acquire, Decision, IntoLimits, KeyedLimiter, Limiter, ManualClock, Permit, Refused, Reservation,
};

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn limited(millis: u64) -> Refused {
    Refused::Limited { retry_after: ms(millis) }
}

/// One count of either limiter.
pub(crate) enum Either {
    Single(Limiter),
    Keyed(KeyedLimiter),
}

const KEY: &str = "alice";

/// Runs `test` on a [`Limiter`] and on a [`KeyedLimiter`].
pub(crate) fn on_each(limits: impl IntoLimits, test: impl Fn(&Either, &ManualClock)) {
    let limits = limits.into_limits().unwrap();
    let time = ManualClock::new();
    test(&Either::Single(Limiter::with_clock(limits.clone(), time.clock()).unwrap()), &time);

    let time = ManualClock::new();
    test(&Either::Keyed(keyed(limits, &time)), &time);
}

pub(crate) fn keyed(limits: impl IntoLimits, time: &ManualClock) -> KeyedLimiter {
    KeyedLimiter::builder(limits).clock(time.clock()).max_memory(1 << 16).build().unwrap()
}

impl Either {
    pub(crate) fn check(&self, cost: u64) -> Decision {
        match self {
            Self::Single(limiter) => limiter.check_n(cost),
            Self::Keyed(limiter) => limiter.check_n(KEY, cost),
        }
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.check(0).remaining()
    }

    pub(crate) fn acquire(&self, cost: u64) -> Acquire<'static> {
        match self {
            Self::Single(limiter) => limiter.acquire_n(cost).into_owned(),
            Self::Keyed(limiter) => limiter.acquire_n(KEY, cost).into_owned(),
        }
    }

    pub(crate) fn reserve(&self, estimate: u64) -> Acquire<'static, Reservation> {
        match self {
            Self::Single(limiter) => limiter.reserve(estimate).into_owned(),
            Self::Keyed(limiter) => limiter.reserve(KEY, estimate).into_owned(),
        }
    }

    pub(crate) fn set_limits(&self, limits: impl IntoLimits) {
        match self {
            Self::Single(limiter) => limiter.set_limits(limits).unwrap(),
            Self::Keyed(limiter) => limiter.set_limits(limits).unwrap(),
        }
    }

    pub(crate) fn reset(&self) {
        match self {
            Self::Single(limiter) => limiter.reset(),
            Self::Keyed(limiter) => limiter.reset(KEY),
        }
    }

    /// Starts a waiter for each cost, in order.
    pub(crate) fn line_up(&self, costs: impl IntoIterator<Item = u64>) -> Vec<Task> {
        costs.into_iter().map(|cost| Task::start(self.acquire(cost))).collect()
    }
}

pub(crate) struct Task<T = Permit> {
    future: Option<LocalBoxFuture<'static, Result<T, Refused>>>,
    woken: Arc<Woken>,
    pub(crate) result: Option<Result<T, Refused>>,
    pub(crate) polls: usize,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<T> Task<T> {
    pub(crate) fn start(future: impl Future<Output = Result<T, Refused>> + 'static) -> Self {
        let woken = Arc::new(Woken(true.into()));
        let mut task = Self { future: Some(Box::pin(future)), woken, result: None, polls: 0 };
        task.run();
        task
    }

    /// Polls it if it was woken, and says whether it was.
    pub(crate) fn run(&mut self) -> bool {
        let Some(future) = self.future.as_mut().filter(|_| self.woken.0.swap(false, SeqCst)) else {
            return false;
        };
        self.polls += 1;
        let waker = Waker::from(self.woken.clone());
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            (self.future, self.result) = (None, Some(result));
        }
        true
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.future.is_some()
    }

    pub(crate) fn give_up(&mut self) {
        self.future = None;
    }

    pub(crate) fn take(&mut self) -> T {
        self.result.take().unwrap().unwrap()
    }
}

/// Runs tasks until none is woken. It favours the last, so any order comes from the limiter.
pub(crate) fn run<T>(tasks: &mut [Task<T>]) {
    while tasks.iter_mut().rev().any(Task::run) {}
}

/// Moves the clock from one wake to the next until there is none.
pub(crate) fn run_out<T>(tasks: &mut [Task<T>], time: &ManualClock) {
    run(tasks);
    while let Some(next) = time.next_wake() {
        time.advance(next);
        run(tasks);
    }
}

/// The milliseconds that each granted task waited.
pub(crate) fn waits(tasks: &[Task]) -> Vec<u128> {
    let permits = tasks.iter().filter_map(|task| task.result.as_ref()?.as_ref().ok());
    permits.map(|permit| permit.waited().as_millis()).collect()
}

//! The lock around a decision.

use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// A lock for sections of a few nanoseconds.
///
/// Releasing it is a plain store, where a mutex needs a second atomic instruction.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(SpinMutex<T>);

pub(crate) type Guard<'a, T> = SpinMutexGuard<'a, T>;

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    /// For a lock that is one of many, whose holder is unlikely to want it again soon.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait(0))
    }

    /// For a lock that all callers want. Each look takes the cache line from the holder, so staying
    /// away for longer lets both go faster.
    #[inline(always)]
    pub(crate) fn lock_popular(&self) -> Guard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait(4))
    }

    #[cold]
    fn wait(&self, mut round: u32) -> Guard<'_, T> {
        loop {
            match round {
                0..7 => (0..8 << round).for_each(|_| std::hint::spin_loop()),
                7..64 => std::thread::yield_now(),
                // A holder of lower priority runs only if we leave the processor altogether.
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
            round = round.saturating_add(1);
        }
    }
}

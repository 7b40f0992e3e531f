//! Waiting for something that another thread or process will do.

use std::time::{Duration, Instant};

/// Far longer than anything should take, so that tests pass on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Returns once `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    assert!(eventually(condition), "gave up waiting until {what}");
}

/// Whether `condition` comes to hold within [`PATIENCE`].
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

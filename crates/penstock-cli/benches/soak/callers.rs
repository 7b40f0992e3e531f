//! Paced callers. Half of their requests have a new key, and half press on a watched limit.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use penstock_harness::http::Wire;
use serde_json::json;

use crate::limits::{Grant, WATCHED};

const GAP: Duration = Duration::from_millis(4);
const REQUESTS_PER_CONNECTION: u64 = 200;

/// Where a caller asks.
#[derive(Clone, Copy)]
pub(crate) enum Door {
    Api(SocketAddr),
    Gateway(SocketAddr),
}

/// What one caller saw.
#[derive(Default)]
pub(crate) struct Log {
    pub(crate) requests: u64,
    pub(crate) unavailable: u64,
    pub(crate) slowest: Duration,
    pub(crate) grants: [Vec<Grant>; WATCHED.len()],
}

pub(crate) fn call(door: Door, end: Instant) -> Log {
    let (Door::Api(address) | Door::Gateway(address)) = door;
    let mut log = Log::default();
    while Instant::now() < end {
        let mut wire = Wire::connect(address);
        for _ in 0..REQUESTS_PER_CONNECTION {
            std::thread::sleep(GAP);
            log.ask(door, &mut wire, &format!("{address}-{}", log.requests));
        }
    }
    log
}

impl Log {
    fn ask(&mut self, door: Door, wire: &mut Wire, key: &str) {
        let index = self.requests as usize % (2 * WATCHED.len());
        let grants = self.grants.get_mut(index);
        let path = format!("/{}/{index}", if grants.is_some() { "watched" } else { "new" });
        let asked = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let response = match door {
            Door::Api(_) => wire.post(
                "/v1/check",
                json!({ "attributes": { "path": path, "header.x-api-key": key } }),
            ),
            Door::Gateway(_) => wire.request("GET", &path, &[("x-api-key", key)], ""),
        };
        let answered = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        match (response.status(), grants) {
            (200, Some(grants)) => grants.push(Grant { asked, answered }),
            (200, None) | (429, Some(_)) => {}
            (status, _) => {
                assert_eq!(status, 503, "{path}: {}", response.text());
                self.unavailable += 1;
            }
        }
        self.requests += 1;
        self.slowest = self.slowest.max(answered.saturating_sub(asked));
    }
}

//! The cases that every store must pass.

use penstock::ManualClock;
use penstock_embedded::EmbeddedStore;
use penstock_harness::conformance::{Subject, timelines};
use tempfile::TempDir;

fn open(time: &ManualClock) -> (EmbeddedStore, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (EmbeddedStore::open(&folder, &time.clock(), 1 << 26).unwrap(), folder)
}

penstock_harness::conformance_suite!(open);

#[test]
fn random_timelines_get_the_answers_of_memory() {
    // Each timeline sets the clock anew, and a store in memory does not follow it backwards.
    (0..40).for_each(|seed| timelines::agree_with_memory(&Subject::new(open), seed..seed + 1));
}

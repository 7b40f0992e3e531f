//! Choosing and opening the store.

use std::sync::Arc;

use penstock::Clock;
use penstock::store::{MemoryStore, Store};
use penstock_policy::StoreSettings;

/// Opens the store that the settings name.
pub(super) async fn open(settings: &StoreSettings, clock: Clock) -> anyhow::Result<Arc<dyn Store>> {
    anyhow::ensure!(settings.url.is_none(), "this build cannot use `store.url`");
    Ok(Arc::new(MemoryStore::new(clock, settings.max_memory)))
}

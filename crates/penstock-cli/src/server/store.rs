//! Choosing, opening and closing the store.

use std::sync::Arc;

use penstock::Clock;
use penstock::store::Store;
use penstock_embedded::EmbeddedStore;
use penstock_policy::StoreSettings;

/// The store as what it is, for those who need more of it than decisions.
#[derive(Clone)]
pub(crate) enum Backend {
    Embedded(Arc<EmbeddedStore>),
}

impl Backend {
    /// Opens the store that the settings name.
    pub(super) async fn open(settings: &StoreSettings, clock: &Clock) -> anyhow::Result<Self> {
        anyhow::ensure!(settings.url.is_none(), "this build cannot use `store.url`");
        Ok(Self::Embedded(Arc::new(embedded(settings, clock)?)))
    }

    pub(super) fn store(&self) -> Arc<dyn Store> {
        match self {
            Self::Embedded(store) => store.clone(),
        }
    }

    /// Makes all usage so far last.
    pub(super) async fn close(&self) -> anyhow::Result<()> {
        match self {
            Self::Embedded(store) => Ok(store.close()?),
        }
    }
}

fn embedded(settings: &StoreSettings, clock: &Clock) -> anyhow::Result<EmbeddedStore> {
    let Some(folder) = &settings.data_dir else {
        tracing::info!("`data_dir` is none, so nothing will survive a restart");
        return Ok(EmbeddedStore::in_memory(clock, settings.max_memory)?);
    };
    let store = EmbeddedStore::open(folder, clock, settings.max_memory)?;
    let (folder, keys) = (std::path::absolute(folder)?, store.stats().keys);
    tracing::info!("keeping usage in {}; counts restored: {keys}", folder.display());
    Ok(store)
}

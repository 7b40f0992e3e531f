//! The admin port, for operators.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::server::{App, Listener};
use crate::web::{Call, Failure, Reply, Routes, Site};

pub(super) fn listener(address: SocketAddr, app: &Arc<App>) -> anyhow::Result<Listener> {
    let app = app.clone();
    Listener::bind("admin", address, move || Site(Admin { app: app.clone() }))
}

struct Admin {
    app: Arc<App>,
}

impl Routes for Admin {
    async fn route(&self, call: &mut Call) -> Result<Reply, Failure> {
        call.authorize(self.app.settings.admin_token.as_ref())?;
        Err(call.no_route())
    }
}

//! The api port, where programs ask for decisions.

mod check;
mod reservations;
mod reserve;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::server::{App, Listener};
use crate::web::{Call, Failure, Reply, Routes, Site};
use reservations::Reservations;

pub(super) fn listener(
    address: SocketAddr,
    app: &Arc<App>,
    housekeeping: &mut JoinSet<()>,
) -> anyhow::Result<Listener> {
    let reservations = Arc::new(Reservations::new(app.clock.clone(), reservations::MAX_OPEN));
    housekeeping.spawn(reservations.clone().expire_for_ever());
    let api = Api { app: app.clone(), reservations };
    Listener::bind("api", address, move || Site(api.clone()))
}

#[derive(Clone)]
struct Api {
    app: Arc<App>,
    reservations: Arc<Reservations>,
}

impl Routes for Api {
    // The future of this function is as large as its largest arm and is moved for every request,
    // so all but the hottest handlers are boxed.
    async fn route(&self, call: &mut Call) -> Result<Reply, Failure> {
        let App { settings, gate, .. } = &*self.app;
        call.authorize(settings.api_token.as_ref())?;
        match call.request.uri().path() {
            "/v1/check" => check::one(gate, call.only("POST")?).await,
            "/v1/check/batch" => Box::pin(check::batch(gate, call.only("POST")?)).await,
            "/v1/peek" => Box::pin(check::peek(gate, call.only("POST")?)).await,
            "/v1/reserve" => Box::pin(reserve::reserve(self, call.only("POST")?)).await,
            "/v1/settle" => Box::pin(reserve::settle(self, call.only("POST")?)).await,
            _ => Err(call.no_route()),
        }
    }
}

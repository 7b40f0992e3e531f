//! The address at the other end of a request's connection.

use std::net::{IpAddr, SocketAddr};

use http::Extensions;

/// What to do when a limit needs the peer's address and the server supplied none.
pub(crate) const HOW_TO_SUPPLY: &str = "The rate limiter cannot see the client's address. \
    With axum, turn on penstock-tower's `axum` feature and serve \
    `app.into_make_service_with_connect_info::<SocketAddr>()`. \
    With tonic, turn on its `tonic` feature. \
    Otherwise call `RateLimit::with_peer` for each connection, \
    or put a `SocketAddr` in the request's extensions.";

/// The peer's address, from wherever the server left it.
#[inline(always)]
pub(crate) fn find(extensions: &Extensions) -> Option<IpAddr> {
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(info.0.ip());
    }
    #[cfg(feature = "tonic")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr().map(|peer| peer.ip());
    }
    extensions.get().map(SocketAddr::ip)
}

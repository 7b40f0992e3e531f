//! The shop's front: it says who is buying, asks for stock, and passes the answer on.
//!
//! It touches no database. It is also what keeps the api port, where orders are settled, from the
//! public.

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use http::header::ACCEPT_LANGUAGE;
use http::{HeaderMap, Method, StatusCode};
use serde_json::json;
use tokio::net::TcpListener;

use crate::client::Client;

pub(crate) async fn serve(listener: TcpListener, api: Client) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/products", get(async || json!({ "message": "Welcome!" }).to_string()))
        .route("/products/{id}/buy", post(buy));
    axum::serve(listener, routes.with_state(api)).await
}

async fn buy(
    State(api): State<Client>,
    Path(product): Path<u64>,
    headers: HeaderMap,
) -> Result<(StatusCode, String), StatusCode> {
    // A real shop takes the buyer from its session, since anyone can write a header.
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let purchase = json!({ "buyer": header("x-buyer"), "requestId": header("idempotency-key") });
    let request = api
        .request(Method::POST, &format!("/v1/sales/{product}/buy"))
        .header(ACCEPT_LANGUAGE, header("accept-language").unwrap_or("en"))
        .body(purchase.to_string())
        .map_err(|_| StatusCode::BAD_REQUEST)?;
    let answer = api.send(request).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok((answer.status(), answer.body().to_string()))
}

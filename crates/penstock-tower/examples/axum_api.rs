//! An axum API with a limit on each address, and a stricter one on each API key for one route.
//!
//! ```text
//! cargo run -p penstock-tower --example axum_api
//! for i in 1 2 3 4; do curl -i -H 'x-api-key: demo' localhost:3000/search; done
//! ```

use std::error::Error;
use std::net::SocketAddr;

use axum::Router;
use axum::http::HeaderName;
use axum::routing::get;
use penstock::Limit;
use penstock_tower::{Key, RateLimitLayer};
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    serve(listener).await
}

async fn serve(listener: TcpListener) -> Result<(), Box<dyn Error>> {
    let per_address = RateLimitLayer::new(Limit::of("10/s").burst(20), Key::ip())?;
    let api_key = Key::header(HeaderName::from_static("x-api-key"));
    let searches = RateLimitLayer::new(Limit::of("3/min").and("100/day"), api_key)?.name("search");

    let app = Router::new()
        .route("/", get(async || "Hello\n"))
        .route("/search", get(async || "No results\n").layer(searches))
        .layer(per_address);

    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fourth_search_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = penstock_harness::http::Wire::connect(listener.local_addr().unwrap());
    tokio::spawn(async { serve(listener).await.unwrap() });
    let search = |key| client.request("GET", "/search", &[("x-api-key", key)], "").status();
    assert_eq!(["a", "a", "a", "a", "b"].map(search), [200, 200, 200, 429, 200]);
}

//! A limited gRPC service, a client that runs into the limit, and one that paces itself.
//!
//! ```text
//! cargo run -p penstock-tower --example tonic_service
//! ```

use std::error::Error;
use std::time::Instant;

use penstock::Limit;
use penstock_tower::{Key, PaceLayer, RateLimitLayer};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::Layer;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    let (_reporter, health) = tonic_health::server::health_reporter();
    let limit = RateLimitLayer::new(Limit::of("4/s").burst(3), Key::ip())?;
    tokio::spawn(Server::builder().layer(limit).add_service(health).serve_with_incoming(incoming));

    let channel = Channel::from_shared(url)?.connect().await?;
    let mut hasty = HealthClient::new(channel.clone());
    for _ in 0..5 {
        match hasty.check(HealthCheckRequest::default()).await {
            Ok(_) => println!("hasty: served"),
            Err(status) => println!("hasty: {:?}: {}", status.code(), status.message()),
        }
    }

    // Lets the server's bucket refill.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;

    let mut paced = HealthClient::new(PaceLayer::new(Limit::of("4/s").burst(1))?.layer(channel));
    let start = Instant::now();
    for _ in 0..5 {
        paced.check(HealthCheckRequest::default()).await?;
        println!("paced: served after {:.2} s", start.elapsed().as_secs_f64());
    }
    Ok(())
}

#[test]
fn the_paced_client_is_never_refused() {
    main().unwrap();
}

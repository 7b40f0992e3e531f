//! The buyers, and a count of where each one's visit ended.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use anyhow::bail;
use futures_util::{StreamExt, stream};
use http::Method;
use http::header::ACCEPT_LANGUAGE;

use crate::client::Client;

const AT_ONCE: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Visit {
    Browse,
    Buy(u64),
}

/// Where a visit ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Gateway,
    Endpoint,
    HotProduct,
    Stock,
    Won,
    Browsed,
}

/// How many visits ended in each place, and what they were told.
#[derive(Default)]
pub(crate) struct Tally(BTreeMap<End, (u64, String)>);

/// Sends each buyer on one visit, and counts it in the tally that `tally_of` chooses.
pub(crate) async fn send<const N: usize>(
    gateway: &Client,
    buyers: Range<u64>,
    language: &str,
    visit_of: impl Fn(u64) -> Visit,
    tally_of: impl Fn(Visit) -> usize,
) -> anyhow::Result<[Tally; N]> {
    let go =
        async |buyer| (visit_of(buyer), visit(gateway, buyer, visit_of(buyer), language).await);
    let mut visits = stream::iter(buyers).map(&go).buffer_unordered(AT_ONCE);
    let mut tallies = [(); N].map(|()| Tally::default());
    while let Some((visit, answer)) = visits.next().await {
        let (end, message) = answer?;
        tallies[tally_of(visit)].0.entry(end).or_insert((0, message)).0 += 1;
    }
    Ok(tallies)
}

async fn visit(
    gateway: &Client,
    buyer: u64,
    visit: Visit,
    language: &str,
) -> anyhow::Result<(End, String)> {
    let request = match visit {
        Visit::Browse => gateway.request(Method::GET, "/products"),
        Visit::Buy(product) => gateway.request(Method::POST, &format!("/products/{product}/buy")),
    };
    let request = request.header("x-buyer", buyer).header("idempotency-key", "first-click");
    let answer =
        gateway.send(request.header(ACCEPT_LANGUAGE, language).body(String::new())?).await?;

    // This header begins with the name of the rule that refused, in quotes.
    let limit = answer.headers().get("ratelimit").and_then(|value| value.to_str().ok());
    let end = match (answer.status().as_u16(), limit.and_then(|text| text.split('"').nth(1))) {
        (429, Some("gateway")) => End::Gateway,
        (429, Some("endpoint")) => End::Endpoint,
        (429, Some("hot-product")) => End::HotProduct,
        (409, _) => End::Stock,
        (200, _) if visit == Visit::Browse => End::Browsed,
        (200, _) => End::Won,
        _ => bail!("an unexpected answer: {answer:?}"),
    };
    Ok((end, answer.body()["message"].as_str().unwrap_or_default().to_owned()))
}

impl Tally {
    pub(crate) fn wins(&self) -> u64 {
        self.0.get(&End::Won).map_or(0, |(count, _)| *count)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (end, (count, message)) in &self.0 {
            let place = match end {
                End::Gateway => "stopped by 1, the gateway's token bucket",
                End::Endpoint => "stopped by 2, the endpoint's sliding window",
                End::HotProduct => "stopped by 3, the product's own limit",
                End::Stock => "stopped by 4, the stock",
                End::Won => "won",
                End::Browsed => "saw the catalogue",
            };
            writeln!(f, "{count:>8} {place:<44} {message}")?;
        }
        Ok(())
    }
}

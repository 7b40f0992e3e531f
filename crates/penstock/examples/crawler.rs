//! A polite crawler: two pages a second from each host, and three downloads at once in all.
//!
//! Run it with `cargo run -p penstock --example crawler`. The web that it crawls is made up.

use std::error::Error;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, TryStreamExt};
use penstock::{Clock, KeyedLimiter, Limit, Limiter, Refused};

#[derive(Clone, Copy)]
struct Page {
    host: &'static str,
    number: u32,
}

struct Crawler {
    hosts: KeyedLimiter,
    downloads: Limiter,
    start: Instant,
}

impl Crawler {
    async fn visit(&self, page: Page) -> Result<Vec<Page>, Refused> {
        // The host's turn comes first, so that pages of a slow host hold no slots while they wait.
        let turn = self.hosts.acquire(page.host).await?;
        let _slot = self.downloads.acquire().await?;
        let (at, waited) = (self.start.elapsed().as_secs_f32(), turn.waited().as_millis());
        println!("{at:.1} s  {}/{} after {waited} ms in line", page.host, page.number);
        Ok(download(page).await)
    }
}

/// Stands in for an HTTP client, and returns the page's links.
async fn download(page: Page) -> Vec<Page> {
    Clock::system().sleep(Duration::from_millis(50)).await;
    let links = [page.number * 2, page.number * 2 + 1].into_iter().filter(|&number| number < 5);
    links.map(|number| Page { number, ..page }).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let crawler = Crawler {
        hosts: KeyedLimiter::new(Limit::of("2/s").burst(1))?,
        downloads: Limiter::new(Limit::concurrency(3))?,
        start: Instant::now(),
    };
    // This host's robots.txt says `Crawl-delay: 1`.
    crawler.hosts.set_limits_for("slow.example", Limit::of("1/s").burst(1))?;

    let homes =
        ["news.example", "shop.example", "slow.example"].map(|host| Page { host, number: 1 });
    let mut visits: FuturesUnordered<_> =
        homes.map(|page| crawler.visit(page)).into_iter().collect();
    while let Some(links) = visits.try_next().await? {
        visits.extend(links.into_iter().map(|page| crawler.visit(page)));
    }
    Ok(())
}

#[test]
fn the_slow_host_sets_the_pace() {
    let start = Instant::now();
    main().unwrap();
    assert!(start.elapsed() >= Duration::from_secs(3), "its four pages are a second apart");
}

//! Posting notices, in order and with a few retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use http::header::{CONTENT_TYPE, HOST, USER_AGENT};
use http::uri::Scheme;
use http::{Request, StatusCode};
use penstock_policy::{Notice, Webhook};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_rustls::TlsConnector;

use crate::net::tls::client_config;
use crate::web::send;

const MOST_WAITING: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds before each attempt.
const PAUSES: [u64; 5] = [0, 1, 4, 15, 60];

/// One alert's notices. A webhook that is slow holds up no other alert.
pub(super) struct Outbox {
    waiting: mpsc::Sender<(Webhook, Notice)>,
    undelivered: Arc<AtomicU64>,
}

impl Outbox {
    pub(super) fn start() -> Self {
        let (waiting, mut next) = mpsc::channel::<(Webhook, Notice)>(MOST_WAITING);
        let outbox = Self { waiting, undelivered: Arc::default() };
        let undelivered = outbox.undelivered.clone();
        tokio::spawn(async move {
            while let Some((webhook, notice)) = next.recv().await {
                if let Err(error) = deliver(&webhook, &notice).await {
                    give_up(&undelivered, &webhook, &notice, &format!("{error:#}"));
                }
            }
        });
        outbox
    }

    pub(super) fn post(&self, webhook: Webhook, notice: Notice) {
        if let Err(full) = self.waiting.try_send((webhook, notice)) {
            let (webhook, notice) = full.into_inner();
            give_up(&self.undelivered, &webhook, &notice, "too many are waiting for it");
        }
    }

    pub(super) fn undelivered(&self) -> u64 {
        self.undelivered.load(Relaxed)
    }
}

/// Logs only the URL's host, since the rest is often the secret.
fn give_up(undelivered: &AtomicU64, webhook: &Webhook, notice: &Notice, why: &str) {
    undelivered.fetch_add(1, Relaxed);
    let (alert, host) = (&notice.alert, webhook.url.host());
    tracing::error!(alert, host, "the webhook did not take a notice: {why}");
}

async fn deliver(webhook: &Webhook, notice: &Notice) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for pause in PAUSES {
        tokio::time::sleep(Duration::from_secs(pause)).await;
        let answer = tokio::time::timeout(TIMEOUT, attempt(webhook, notice)).await;
        match answer.context("it did not answer in time").flatten() {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status) => {
                outcome = Err(anyhow::anyhow!("it answered {status}"));
                if !status.is_server_error() && !matches!(status.as_u16(), 408 | 429) {
                    break;
                }
            }
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

async fn attempt(webhook: &Webhook, notice: &Notice) -> anyhow::Result<StatusCode> {
    let url = &webhook.url;
    let authority = url.authority().context("it has no host")?;
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut request = Request::post(format!("{}{query}", url.path()))
        .header(HOST, authority.as_str())
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("penstock/", env!("CARGO_PKG_VERSION")))
        .body(webhook.body(notice).into())?;
    request.headers_mut().extend(webhook.headers.clone());

    let is_secure = url.scheme() == Some(&Scheme::HTTPS);
    let host = authority.host().trim_matches(['[', ']']);
    let port = authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let stream = TcpStream::connect((host, port)).await?;
    if !is_secure {
        return Ok(send(stream, request).await?.status());
    }
    let tls = TlsConnector::from(Arc::new(client_config(None)?));
    let stream = tls.connect(ServerName::try_from(host.to_owned())?, stream).await?;
    Ok(send(stream, request).await?.status())
}

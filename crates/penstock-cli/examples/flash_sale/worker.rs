//! The back end. It makes orders at its own pace, and only ever hears of winners.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::try_join_all;
use http::Method;
use serde_json::json;
use tokio::sync::watch;

use crate::client::Client;

/// Works until the shop has closed and no order is left. Returns how many it made.
pub(crate) async fn run(
    api: Client,
    products: Vec<u64>,
    closed: watch::Receiver<bool>,
) -> anyhow::Result<u64> {
    // It stands for a table whose key is the order's id, since an order may be handed out twice.
    let mut database = HashSet::new();
    loop {
        let (was_closed, mut is_idle) = (*closed.borrow(), true);
        for product in &products {
            let orders = format!("/v1/sales/{product}/orders");
            let claimed =
                api.call(Method::POST, &format!("{orders}/claim"), json!({ "count": 50 })).await?;
            let mut confirmations = Vec::new();
            for order in claimed["orders"].as_array().context("no orders")? {
                let id = order["order"].as_str().context("no id")?;
                database.insert(id.to_owned());
                confirmations.push(format!("{orders}/{id}/confirm"));
                is_idle = false;
            }
            try_join_all(confirmations.iter().map(|path| api.call(Method::POST, path, json!({}))))
                .await?;
        }
        match (is_idle, was_closed) {
            (true, true) => return Ok(database.len() as u64),
            (true, false) => tokio::time::sleep(Duration::from_millis(100)).await,
            (false, _) => {}
        }
    }
}

//! A win, and what becomes of it. Its JSON is part of the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One won purchase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Order {
    /// 32 hexadecimal digits that no other order has, and that cannot be guessed.
    pub id: String,
    /// Who won it.
    pub buyer: String,
    /// How many items.
    pub quantity: u64,
    /// What has become of it.
    pub state: OrderState,
    /// When it was won, in milliseconds since the Unix epoch.
    pub won_at: u64,
    /// When it expires unless confirmed, if the sale had a [hold](crate::Terms::hold_ms).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
    /// How often workers have claimed it. Above one, another may have done some of the work.
    pub claims: u64,
}

/// Where an order stands. It leaves [`Held`](Self::Held) once, and then never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OrderState {
    /// It waits for a worker to settle it.
    Held,
    /// Its items are sold for good.
    Confirmed,
    /// A worker put its items back on sale.
    Released,
    /// Nobody confirmed it in time, so its items went back on sale.
    Expired,
}

impl fmt::Display for OrderState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

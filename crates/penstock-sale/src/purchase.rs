//! What a buyer asks for, and the answer.

use serde::{Deserialize, Serialize};

use crate::error::{name, within};
use crate::sale::MAX_ITEMS;
use crate::{Error, Order};

/// A buyer's request.
#[derive(Clone, Copy, Debug)]
pub struct Purchase<'a> {
    pub(crate) buyer: &'a str,
    pub(crate) request: &'a str,
    pub(crate) quantity: u64,
}

impl<'a> Purchase<'a> {
    /// A request for one item. A retry repeats `request_id`, which need only be unique to the buyer.
    pub fn new(buyer: &'a str, request_id: &'a str) -> Result<Self, Error> {
        name("buyer", buyer)?;
        name("requestId", request_id)?;
        Ok(Self { buyer, request: request_id, quantity: 1 })
    }

    /// Asks for this many items, all or none.
    pub fn quantity(self, quantity: u64) -> Result<Self, Error> {
        within("quantity", quantity, 1..=MAX_ITEMS).map(|()| Self { quantity, ..self })
    }
}

/// The answer to a [`Purchase`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It won, now or when it was first sent.
    Won(Order),
    /// It did not, and left no trace.
    Refused(Refusal),
}

/// Why a purchase did not win.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// Fewer items are left than it asked for.
    SoldOut,
    /// The buyer would have more than the sale allows each.
    BuyerLimit,
    /// The sale has yet to open.
    NotOpen,
    /// The sale has closed.
    Closed,
}

//! A request as the rules see it: a bag of attributes and a cost.

mod ask;
mod attributes;
mod facts;
mod json;
mod name;
mod path;

pub(crate) use ask::parse_cost;
pub use ask::{Ask, Via};
pub use attributes::{Attributes, Values};
pub(crate) use facts::{Facts, Route};
pub use json::{CheckRequest, MAX_ATTRIBUTES, MAX_BATCH, MAX_VALUE_BYTES, RequestError};
pub(crate) use name::mask;
pub use name::{Kind, Name};
pub(crate) use path::{Path, Reading, Scratch};

//! What the layer reads from a request.

#[cfg(feature = "policy")]
pub(crate) mod attributes;
pub(crate) mod head;
pub(crate) mod peer;
pub(crate) mod proxies;

pub(crate) use self::peer::Address;

//! The api port.

mod check;
mod reserve;
mod tokens;

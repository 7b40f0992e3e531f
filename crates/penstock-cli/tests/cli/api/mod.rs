//! The api port.

mod check;
mod pages;
mod reserve;
mod tokens;

//! The admin port, its commands, and changes made while the server runs.

mod guard;
mod openapi;

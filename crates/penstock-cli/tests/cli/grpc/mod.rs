//! Envoy's rate limit service on `listen.grpc`, called through tonic.

mod client;
mod descriptors;
mod fuzz;
mod service;

//! Shows the inside of a running server over HTTP. Start at [`Inspector`].

#![forbid(unsafe_code)]

mod connections;
mod forecast;
mod inspector;
mod metrics;
mod routes;
mod status;

pub use inspector::Inspector;
pub use metrics::Metrics;

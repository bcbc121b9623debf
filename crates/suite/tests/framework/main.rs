//! The framework as a black box, on every back end, and over TLS where that applies.

mod conn;
mod core;
mod server;
mod support;

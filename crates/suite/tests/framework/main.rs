//! The framework as a black box, on every back end, and over TLS where that applies.
//!
//! No test here starts a process, which would briefly hold the others' closed sockets open.

mod conn;
mod core;
mod server;
mod thread_safety;

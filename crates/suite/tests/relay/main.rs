//! `TcpConnection::relay`, on every back end, and with TLS on either side. The tests that count
//! system calls or descriptors are in `faults/relays.rs`.

mod dialling;
mod ends;
mod flow;
mod leaving;
mod quiet;
mod rig;
#[allow(dead_code, unused_imports, unused_macros, reason = "these tests need only part of it")]
#[path = "../framework/support/mod.rs"]
mod support;

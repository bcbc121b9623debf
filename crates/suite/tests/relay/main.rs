//! `TcpConnection::relay`, on every back end, and with TLS on either side. The tests that count
//! system calls or descriptors are in `faults/relays.rs`.

mod dialling;
mod ends;
mod flow;
mod leaving;
mod quiet;

//! Servers, clients, connections and buffers for [handbell](https://docs.rs/handbell).
//!
//! Depend on `handbell`, not on this crate: only what `handbell` re-exports is stable.

#![forbid(unsafe_code)]

mod address;
mod buffer;
mod client;
mod conn;
mod limits;
mod reason;
mod server;
mod stats;
pub mod testing;
mod thread_pool;
#[cfg(feature = "tls")]
pub mod tls;
mod udp;

pub use address::{Address, Endpoint};
pub use buffer::{Input, Payload};
pub use client::{ClientBuilder, TcpClient};
pub use conn::{
    ConnClosed, ConnHandle, ConnId, Connector, ContextExt, Handler, Hold, TcpConnection, TimerKey,
    WithState,
};
pub use limits::Limits;
pub use reason::{CloseKind, CloseReason};
pub use server::{Acceptor, Assignment, Incoming, ServerBuilder, TcpServer, WhenFull};
pub use stats::Stats;
pub use thread_pool::EventLoopThreadPool;
pub use udp::{Datagram, UdpChannel};

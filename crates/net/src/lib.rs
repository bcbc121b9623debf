//! Servers, clients, connections and buffers for [handbell](https://docs.rs/handbell).
//!
//! Depend on `handbell`, not on this crate: only what `handbell` re-exports is stable.

#![forbid(unsafe_code)]

mod address;
mod buffer;
mod client;
mod conn;
mod limits;
mod rate;
mod reactor;
mod reason;
mod remote;
mod server;
mod stats;
pub mod testing;
mod thread_pool;
#[cfg(feature = "tls")]
pub mod tls;
mod topics;
mod transport;
mod udp;

pub use address::{Address, Endpoint, IpNetwork};
pub use buffer::{Input, Payload};
pub use client::{ClientBuilder, Connector, ContextExt, TcpClient};
pub use conn::TimerKey;
pub use limits::Limits;
pub use rate::{Rate, Throttle};
pub use reactor::{ConnId, Handler, TcpConnection, WithState};
pub use reason::{CloseKind, CloseReason};
pub use remote::{ConnClosed, ConnHandle, Hold};
pub use server::{
    Acceptor, Assignment, Incoming, PeerLimits, ProxyProtocol, ServerBuilder, TcpServer, WhenFull,
};
#[cfg(feature = "restart")]
pub use server::{Partition, Restart};
pub use stats::Stats;
pub use thread_pool::EventLoopThreadPool;
pub use topics::{Framing, Skipped, Subscription, Topics, TopicsMoved, WhenSlow};
pub use transport::ProxyHeader;
#[cfg(feature = "proxy-protocol")]
pub use transport::ProxyVersion;
pub use udp::{Datagram, UdpChannel};

/// What a protocol that runs as a handler, such as HTTP, can ask beyond the public API. None of this
/// is stable.
pub mod layer {
    pub use crate::reactor::layer::*;
    pub use crate::topics::layer::*;
}

//! Servers, clients, connections and buffers for [handbell](https://docs.rs/handbell).
//!
//! Depend on `handbell`, not on this crate: only what `handbell` re-exports is stable.

#![forbid(unsafe_code)]

mod address;
mod api;
mod buffer;
mod client;
mod conn;
mod journal;
mod limits;
mod rate;
mod reactor;
mod reason;
mod relay;
mod remote;
#[cfg(feature = "restart")]
mod restart;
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
pub use api::{
    Conn, ConnInfo, Handler, Layer, Layered, Needs, Next, Protocol, Pulled, TaskOwner,
    TcpConnection, WithState,
};
pub use buffer::{Frame, Framing, Input, Payload};
pub use client::{ClientBuilder, Connector, ContextExt, TcpClient};
pub use conn::{NotRead, TimerKey};
pub use journal::{Activity, Callback, RecentClose};
pub use limits::Limits;
pub use rate::{Rate, Throttle};
pub use reactor::{ConnEvent, ConnId, Saved};
pub use reason::{CloseKind, CloseReason, PeerFault};
pub use remote::{ConnClosed, ConnHandle, EndWatch, Hold};
#[cfg(feature = "restart")]
pub use restart::{Forecast, Partition, Postponement, Restart, Shared, StateMoved};
pub use server::{
    Acceptor, Assignment, Incoming, Inspect, PeerLimits, ProxyProtocol, ServerBuilder, TcpServer,
    WhenFull,
};
pub use stats::Stats;
pub use thread_pool::EventLoopThreadPool;
pub use topics::{Skipped, Subscription, Topics, TopicsMoved, WhenSlow};
pub use transport::ProxyHeader;
#[cfg(feature = "proxy-protocol")]
pub use transport::ProxyVersion;
pub use udp::{Datagram, UdpChannel};

//! A multi-threaded TCP framework for Linux in the style of muduo: one event loop per thread,
//! plain callbacks, and buffers that the framework owns.
//!
//! ```no_run
//! use handbell::prelude::*;
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
//!         conn.send(input.take_all());
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> io::Result<()> {
//!     TcpServer::builder().threads(4).listen("127.0.0.1:2007", |_| Echo).run()
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Serve connections | [`Handler`], [`TcpConnection`], [`Input`], [`ServerBuilder`] |
//! | Dial out | [`ContextExt::connect`], [`TcpClient`] |
//! | Join two connections, as a proxy does | [`TcpConnection::relay`] |
//! | Share state between connections | [`LoopState`], [`ServerBuilder::state`] |
//! | Send one message to many | [`topics`] |
//! | Write one piece of logic for TCP, WebSocket and event-stream members | [`Conn`], [`Framing`] |
//! | Wrap a handler | [`Layer`] |
//! | Write a protocol | [`protocol`] |
//! | Cross threads | [`ConnHandle`], [`Hold`], [`LoopHandle`], [`WorkerPool`] |
//! | Use timers, signals and other descriptors | [`Context`], [`Channel`], [`UdpChannel`] |
//! | Bound memory and time | [`Limits`], [`CloseKind`] |
//! | Limit the connections and byte rates of each client | [`peers`] |
//! | See inside a running server | [`Stats`], [`ConnInfo`], [`ServerBuilder::inspect`] |
//! | Test a handler | [`testing`] |
//!
//! No feature is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | The module `tls` |
//! | `rustls-0_23` | Constructors that take configurations from that version of rustls |
//! | `http` | The module `http`: an HTTP/1.1 server |
//! | `ws` | The module `ws`: WebSocket servers and clients |
//! | `tower-0_5` | `Http::service`, which serves axum, tonic or any tower service, with HTTP/2 |
//! | `bytes-1` | Conversions between `Bytes` and [`Payload`] |
//! | `inspect` | The module `inspect`: metrics, a readiness check and a live page |
//! | `proxy-protocol` | The module `proxy_protocol`, for servers behind a load balancer |
//! | `restart` | `Restart`, with which a new process takes over the connections of a running one |
//! | `systemd` | Socket activation, notices to systemd, and a restart on SIGUSR2 |
//! | `async` | The module `task`, which runs futures on the loop |
//! | `tokio-1` | Support for libraries that need tokio, and its I/O traits on an async connection |
//! | `futures-io-0_3` | The traits of that crate on an async connection |

#![forbid(unsafe_code)]

#[cfg(feature = "async")]
#[doc(inline)]
pub use handbell_async as task;
pub use handbell_core::{
    Backend, Channel, ChannelId, Context, Event, EventLoop, EventLoopThread, Interest, LoopBuilder,
    LoopClosed, LoopHandle, LoopState, PanicPolicy, Signal, TimerId, Trigger, Turn, UnknownBackend,
    WorkerError, WorkerPool,
};
#[cfg(feature = "http")]
#[doc(inline)]
pub use handbell_http as http;
#[cfg(feature = "inspect")]
#[doc(inline)]
pub use handbell_inspect as inspect;
#[cfg(feature = "tls")]
pub use handbell_net::tls;
pub use handbell_net::{
    Acceptor, Address, Assignment, ClientBuilder, CloseKind, CloseReason, Conn, ConnClosed,
    ConnEvent, ConnHandle, ConnId, ConnInfo, Connector, ContextExt, Datagram, Endpoint,
    EventLoopThreadPool, Frame, Framing, Handler, Hold, Incoming, Input, Inspect, Layer, Layered,
    Limits, Next, NotRead, Payload, Saved, ServerBuilder, Stats, TcpClient, TcpConnection,
    TcpServer, TimerKey, UdpChannel, WhenFull, WithState, testing,
};
#[cfg(feature = "restart")]
pub use handbell_net::{Partition, Restart};
#[cfg(feature = "ws")]
#[doc(inline)]
pub use handbell_ws as ws;

/// Limits on what each client may use: connections, and bytes each second.
///
/// [`PeerLimits`](peers::PeerLimits) applies the same limits to every client of a server. A
/// [`Throttle`](peers::Throttle) limits the connections that you choose. To refuse clients by their
/// address, use [`ServerBuilder::admit`].
pub mod peers {
    pub use handbell_net::{IpNetwork, PeerLimits, Rate, Throttle};
}

/// What the author of a protocol needs. Start at [`Protocol`](protocol::Protocol).
pub mod protocol {
    pub use handbell_net::{Needs, PeerFault, Protocol, TaskOwner};
}

/// The PROXY protocol, with which a load balancer tells a server each client's real address.
///
/// A server requires the header with [`Acceptor::proxy_protocol`], and a client sends one with
/// [`Connector::send_proxy_header`].
#[cfg(feature = "proxy-protocol")]
pub mod proxy_protocol {
    pub use handbell_net::{ProxyHeader, ProxyProtocol, ProxyVersion};
}

/// Deploys that keep every client connected. Start at [`Restart`].
#[cfg(feature = "restart")]
pub mod restart {
    pub use handbell_net::{Forecast, Postponement, Shared, StateMoved};
}

/// Publish and subscribe: one message goes to many connections, on any loops. Start at
/// [`Topics`](topics::Topics).
pub mod topics {
    pub use handbell_net::{Framing, Skipped, Subscription, Topics, TopicsMoved, WhenSlow};
}

/// What most handlers need, and `std::io` for their results: `use handbell::prelude::*;`.
pub mod prelude {
    #[doc(no_inline)]
    pub use std::io;

    #[doc(no_inline)]
    pub use crate::{
        CloseKind, CloseReason, Conn, ConnHandle, ConnId, Context, ContextExt, EventLoop,
        EventLoopThreadPool, Handler, Input, Limits, LoopState, Payload, TcpConnection, TcpServer,
        TimerKey,
    };
}

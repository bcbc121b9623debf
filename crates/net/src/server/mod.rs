//! Servers. `builder` and `acceptor` describe one, and `start` starts it. `bind` makes its listening
//! sockets, and `accepting` takes connections from them. `service` admits each one, within
//! the limits of `peers`, and gives it a loop and a handler, or else a `refusal`. `handle` is the
//! running server, `shutdown` stops it, and `inspect` puts a second one beside it.

pub(crate) mod accepting;
pub(crate) mod acceptor;
mod assignment;
pub(crate) mod bind;
mod builder;
mod handle;
mod incoming;
mod inspect;
pub(crate) mod listener;
mod listeners;
pub(crate) mod peers;
mod proxy_protocol;
mod refusal;
pub(crate) mod service;
pub(crate) mod shutdown;
pub(crate) mod start;

pub use accepting::WhenFull;
pub use acceptor::Acceptor;
pub use assignment::Assignment;
pub use builder::ServerBuilder;
pub use handle::TcpServer;
pub use incoming::Incoming;
pub use inspect::Inspect;
pub use peers::PeerLimits;
pub use proxy_protocol::ProxyProtocol;

//! Servers. `builder` and `acceptor` describe one, and `start` starts it. `bind` makes its listening
//! sockets, and `accepting` takes connections from them. `service` admits each one, within
//! the limits of `peers`, and gives it a loop and a handler, or else a `refusal`. `handle` is the
//! running server, `shutdown` stops it, and `restart` gives it to another process.

mod accepting;
mod acceptor;
mod assignment;
mod bind;
mod builder;
mod handle;
mod incoming;
mod listener;
mod listeners;
mod peers;
mod proxy_protocol;
mod refusal;
#[cfg_attr(not(feature = "restart"), path = "no_restart.rs")]
mod restart;
mod service;
mod shutdown;
mod start;

pub use accepting::WhenFull;
pub use acceptor::Acceptor;
pub use assignment::Assignment;
pub use builder::ServerBuilder;
pub use handle::TcpServer;
pub use incoming::Incoming;
pub use peers::PeerLimits;
pub use proxy_protocol::ProxyProtocol;
#[cfg(feature = "restart")]
pub use restart::{Partition, Restart};

//! Servers. `builder` and `acceptor` describe one, and `start` starts it. `bind` makes its listening
//! sockets, and `accepting` takes connections from them. `handle` is the running server, `shutdown`
//! stops it, and `restart` gives it to another process.

mod accepting;
mod acceptor;
mod assignment;
mod bind;
mod builder;
mod handle;
mod incoming;
mod listener;
mod listeners;
#[cfg_attr(not(feature = "restart"), path = "no_restart.rs")]
mod restart;
mod shutdown;
mod start;

pub use accepting::WhenFull;
pub use acceptor::Acceptor;
pub use assignment::Assignment;
pub use builder::ServerBuilder;
pub use handle::TcpServer;
pub use incoming::Incoming;
#[cfg(feature = "restart")]
pub use restart::Restart;

//! Servers: `builder` describes and starts one, `acceptor` makes its listening sockets,
//! `accepting` takes connections from them, `handle` is the running server, and `shutdown` stops it.

mod accepting;
mod acceptor;
mod assignment;
mod builder;
mod handle;
mod incoming;
mod listeners;
mod shutdown;

pub use accepting::WhenFull;
pub use acceptor::Acceptor;
pub use assignment::Assignment;
pub use builder::ServerBuilder;
pub use handle::TcpServer;
pub use incoming::Incoming;

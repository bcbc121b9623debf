//! Servers: `builder` describes and starts one, `acceptor` makes its listening sockets,
//! `accepting` takes connections from them, and `handle` stops it.

mod accepting;
mod acceptor;
mod assignment;
mod builder;
mod doors;
mod handle;
mod incoming;

pub use accepting::WhenFull;
pub use acceptor::Acceptor;
pub use assignment::Assignment;
pub use builder::ServerBuilder;
pub use handle::TcpServer;
pub use incoming::Incoming;

//! Outgoing connections: `connector` says whom to dial, `dial` does it, and `tcp_client` does it
//! again whenever the connection is lost. `context_ext` has the calls that users begin with.

mod connector;
mod context_ext;
mod dial;
mod tcp_client;

pub use connector::Connector;
pub use context_ext::ContextExt;
pub use tcp_client::{ClientBuilder, TcpClient};

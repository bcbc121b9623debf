//! Outgoing connections: `connector` says whom to dial, `dial` does it, and `tcp_client` does it
//! again whenever the connection is lost. `context_ext` has the calls that users begin with.
//!
//! A dial gets a name's addresses from `lookup`, has `race` choose among several, and makes each
//! attempt with `socket`.

mod connector;
mod context_ext;
mod dial;
mod lookup;
mod race;
mod socket;
mod tcp_client;

pub use connector::Connector;
pub use context_ext::ContextExt;
pub(crate) use socket::DescriptorClaim;
pub use tcp_client::{ClientBuilder, TcpClient};

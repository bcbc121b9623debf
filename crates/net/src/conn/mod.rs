//! Connections. A turn moves data one way: `read` gives input to a handler through `call`; the
//! handler records what it wants through `api`; `write` flushes; and `settle` acts on the rest.

mod api;
mod budget;
mod call;
mod deadlines;
mod dial;
mod group;
mod handle;
mod handler;
mod options;
mod read;
mod secure;
mod send;
mod settle;
mod state;
mod table;
mod write;

pub use api::{ConnId, ContextExt, TcpConnection};
pub(crate) use call::{Accepted, adopt, shut_down};
pub use deadlines::TimerKey;
pub use dial::Connector;
pub(crate) use dial::{Owner, dial};
pub(crate) use group::{Group, Seat};
pub use handle::{ConnClosed, ConnHandle};
pub use handler::{Handler, WithState};
#[cfg(feature = "tls")]
pub(crate) use secure::Cipher;
pub(crate) use secure::Security;

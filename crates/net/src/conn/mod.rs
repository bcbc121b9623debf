//! Connections. A `turn` moves data one way: `read` gives input to a handler through `call`; the
//! handler records what it wants through `api`; `write` flushes; and `settle` acts on the rest.

mod adopt;
mod api;
mod budget;
mod call;
mod connector;
mod deadlines;
mod dial;
mod group;
mod handle;
mod handler;
mod hold;
mod link;
mod options;
mod read;
mod secure;
mod send;
mod settle;
mod shutdown;
mod state;
mod table;
mod turn;
mod wrappers;
mod write;

pub(crate) use adopt::{Accepted, adopt};
pub use api::{ConnId, ContextExt, TcpConnection};
pub use connector::Connector;
pub use deadlines::TimerKey;
pub(crate) use dial::{Owner, dial};
pub(crate) use group::{Group, Seat};
pub use handle::{ConnClosed, ConnHandle};
pub use handler::Handler;
pub use hold::Hold;
#[cfg(feature = "tls")]
pub(crate) use secure::Cipher;
pub(crate) use secure::Security;
pub(crate) use shutdown::shut_down;
pub(crate) use state::Exit;
pub use wrappers::WithState;

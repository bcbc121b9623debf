//! The traits that users implement, and the views of a connection that their callbacks get.
//!
//! `handler` has the trait for a connection, `layer` the one that wraps it, and `wrappers` the
//! handlers that pass events on. `conn` is what every kind of connection can do, and `options` adds
//! its socket options. `stream` adds raw bytes, and `protocol` what the author of a protocol needs.
//! No method of a view runs a callback. Most only record a request, for the reactor's next flush.

mod conn;
mod handler;
mod info;
mod layer;
mod needs;
mod options;
mod protocol;
mod pull;
mod stream;
mod wrappers;

pub use conn::{Conn, TaskOwner};
pub use handler::Handler;
pub use info::ConnInfo;
pub use layer::{Layer, Layered, Next};
pub use needs::Needs;
pub(crate) use needs::OnEachLoop;
pub use protocol::Protocol;
pub use pull::Pulled;
pub use stream::TcpConnection;
pub use wrappers::WithState;

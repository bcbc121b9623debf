//! Serves HTTP on a connection, using `proto` for the bytes.
//!
//! `handler` receives the connection's callbacks and passes them to `session`, which reads one
//! request at a time and calls the route. The route answers through `reply`, at once or `deferred`,
//! and `exchange` records how far that answer has come. `watch` tells the answer's owner what
//! happens to the connection meanwhile. `extras` holds what only some connections use, such as the
//! `hooks` and the `access_log`.

mod access_log;
mod deadlines;
mod deferred;
mod events;
mod exchange;
mod extras;
mod handler;
mod hooks;
mod later;
mod queued_files;
mod reply;
mod request;
mod route;
mod session;
mod shutdown;
mod stream;
#[cfg(feature = "async")]
mod task;
mod watch;

pub use access_log::LogEntry;
pub use events::EventStream;
pub use handler::Http;
pub use later::LaterReply;
pub use reply::Reply;
pub use request::Request;
pub use route::Stateful;
pub use stream::BodyStream;
pub use watch::{Interrupt, ReplyWatch};

//! Serves HTTP on a connection, using `proto` for the bytes.
//!
//! `handler` receives the connection's callbacks and passes them to `session`, which reads one
//! request at a time and calls the route. The route answers through `reply`, at once or `deferred`,
//! and `exchange` records how far that answer has come. `watch` tells the answer's owner what
//! happens to the connection meanwhile. `extras` holds what only some connections use, such as the
//! `hooks` and the `access_log`. `service` is a route that calls a tower service.

mod access_log;
mod deadlines;
mod deferred;
mod events;
mod exchange;
mod extras;
mod forwarded;
mod handler;
mod hooks;
mod later;
mod queued_files;
mod reply;
mod request;
mod route;
#[cfg(feature = "tower-0_5")]
mod service;
mod session;
mod shutdown;
mod stream;
#[cfg(feature = "async")]
mod task;
mod upload;
mod watch;

pub use access_log::LogEntry;
pub use events::EventStream;
pub use forwarded::ForwardedHeader;
pub use handler::Http;
pub use later::LaterReply;
pub use reply::Reply;
pub use request::Request;
pub use route::Stateful;
#[cfg(feature = "tower-0_5")]
pub use service::{ServiceBody, TowerService, WithService};
pub use stream::BodyStream;
pub use upload::Upload;
pub use watch::{Interrupt, ReplyWatch};

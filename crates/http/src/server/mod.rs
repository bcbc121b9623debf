//! Serves HTTP on a connection, using `proto` for the bytes.
//!
//! `handler` receives the connection's callbacks and passes them to `session`, which reads one
//! request at a time and calls the route. The route answers through `reply`, `later` or `stream`,
//! and `exchange` records how far that answer has come. `watch` tells the answer's owner what
//! happens to the connection meanwhile.

mod deadlines;
mod exchange;
mod handler;
mod later;
mod panics;
mod reply;
mod request;
mod session;
mod shutdown;
mod stream;
mod upgraded;
mod watch;

pub use handler::Http;
pub use later::LaterReply;
pub use reply::Reply;
pub use request::Request;
pub use stream::BodyStream;
pub use watch::{Interrupt, ReplyWatch};

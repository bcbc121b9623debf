//! An HTTP/1.1 server, written as an ordinary handler. Reach it as `handbell::http`.
//!
//! ```no_run
//! use handbell::TcpServer;
//! use handbell::http::{Http, Method, Reply, Request, Status};
//!
//! fn route(request: &Request, reply: Reply) {
//!     match (request.method(), request.path()) {
//!         (Method::GET | Method::HEAD, "/") => reply.text("Hello, World!"),
//!         _ => reply.error(Status::NOT_FOUND),
//!     }
//! }
//!
//! TcpServer::builder().threads(4).listen("127.0.0.1:8080", |_| Http::new(route)).run()?;
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod body;
mod deadlines;
mod exchange;
mod handler;
mod head;
mod later;
mod reply;
mod request;
mod session;
mod status;

pub use handler::Http;
pub use later::{BodyStream, LaterReply};
pub use reply::Reply;
pub use request::{Method, Request};
pub use status::Status;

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

mod files;
mod proto;
mod server;

pub use files::StaticFiles;
pub use proto::{Method, Status};
pub use server::{
    BodyStream, EventStream, ForwardedHeader, Http, Interrupt, LaterReply, LogEntry, Reply,
    ReplyWatch, Request, Stateful, Upload,
};
#[cfg(feature = "tower-0_5")]
pub use server::{ServiceBody, TowerService, WithService};

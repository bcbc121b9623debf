//! WebSocket servers and clients: RFC 6455, with the compression of RFC 7692. Reach it as
//! `handbell::ws`.
//!
//! ```no_run
//! use handbell::http::Http;
//! use handbell::prelude::*;
//! use handbell::ws::{self, Message, WsConnection, WsHandler};
//!
//! struct Echo;
//!
//! impl WsHandler for Echo {
//!     fn on_message(&mut self, ws: &mut WsConnection, _: &mut (), message: Message) -> io::Result<()> {
//!         ws.send(message);
//!         Ok(())
//!     }
//! }
//!
//! TcpServer::builder()
//!     .listen("127.0.0.1:8080", |_| Http::new(|request, reply| ws::accept(request, reply, Echo)))
//!     .run()?;
//! # Ok::<(), io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod close;
mod codec;
mod config;
mod connection;
mod framing;
mod handle;
mod handler;
mod handshake;
mod kind;
mod message;
mod session;
pub mod testing;
mod websocket;
mod wrappers;

pub use close::{CloseCode, CloseStatus};
pub use config::{Compression, WsConfig};
pub use connection::WsConnection;
pub use framing::FRAMINGS;
pub use handle::{WsHandle, WsHold};
pub use handler::WsHandler;
pub use handshake::{WsRefusal, WsRequest, WsUpgrade, accept, offered_protocols};
pub use message::{IntoMessage, Message};
pub use websocket::WebSocket;
pub use wrappers::WsWithState;

//! TLS 1.2 and 1.3, for servers and clients. The same [`Handler`](crate::Handler) runs unchanged:
//! it gets `on_open` after the handshake, and sees only plain text.
//!
//! ```no_run
//! use handbell::prelude::*;
//! use handbell::tls::ServerTls;
//! use handbell::Acceptor;
//! # struct Echo;
//! # impl Handler for Echo {
//! #     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> { Ok(()) }
//! # }
//!
//! let tls = ServerTls::from_pem_files("fullchain.pem", "privkey.pem")?;
//! TcpServer::builder().listen(Acceptor::new("127.0.0.1:2443").tls(&tls), |_| Echo).run()?;
//! # Ok::<(), io::Error>(())
//! ```
//!
//! # How a stream ends
//!
//! `close` and `shutdown` write the queued output, then TLS's close_notify alert, and then FIN. How the peer ends the
//! stream decides what your handler sees:
//!
//! | The peer | The handler gets |
//! |---|---|
//! | Sends close_notify | `on_eof`, and may go on sending |
//! | Sends FIN without close_notify | `CloseKind::Truncated` once the queued output is written, and no `on_eof` |
//! | Fails the handshake, or sends a bad record or an alert | `CloseKind::Tls`, with the cause |
//! | Does not finish the handshake in time | `CloseKind::HandshakeTimeout` |
//!
//! A session's key may encrypt only so many records: the `confidentiality_limit` of its rustls cipher suite. At that limit,
//! TLS 1.3 renews the key. TLS 1.2 cannot, so the connection ends with `CloseKind::Tls`.
//!
//! Handshakes run on the connection's loop. There is no early data and no kernel TLS, so `send_file` reads and
//! encrypts its file.
//!
//! # PEM files
//!
//! Keys are in PKCS#1, PKCS#8 or SEC1 form, and the first in a file is used. Files can be joined with `cat`. The reader
//! ignores byte order marks, CRLF, text between the blocks, and lines that start with `#`.

mod accepted;
mod boundaries;
mod certificates;
mod client;
mod files;
mod pem;
mod provider;
mod record;
mod resumption;
mod server;
mod session;
mod system_roots;
mod tickets;

use std::time::Duration;

#[cfg(feature = "restart")]
pub(crate) use accepted::restore_session;
pub use client::ClientTls;
#[cfg(feature = "restart")]
pub(crate) use resumption::{restore_ticket_keys, save_ticket_keys};
pub use server::ServerTls;
pub use session::TlsInfo;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

fn protocols(names: &[&str]) -> Vec<Vec<u8>> {
    names.iter().map(|name| name.as_bytes().to_vec()).collect()
}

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

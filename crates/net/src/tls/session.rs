//! A rustls session as a connection's cipher, and what a handler may know of it.

use std::any::Any;
use std::io::{self, BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use rustls::Connection;

use crate::TcpConnection;
use crate::buffer::Fifo;
use crate::conn::{Cipher, Security};

struct Session {
    tls: Connection,
    peer_finished: bool,
}

pub(super) fn security(
    handshake_timeout: Duration,
    begin: impl Fn() -> io::Result<Connection> + Send + Sync + 'static,
) -> Security {
    let new_cipher = move || -> io::Result<Box<dyn Cipher>> {
        let mut tls = begin()?;
        // It is drained after every record, and the connection's own limits count the result.
        tls.set_buffer_limit(None);
        Ok(Box::new(Session { tls, peer_finished: false }))
    };
    Security { new_cipher: Arc::new(new_cipher), handshake_timeout }
}

impl Cipher for Session {
    fn decrypt(&mut self, mut wire: &[u8], plain: &mut Fifo) -> io::Result<()> {
        while !wire.is_empty() && !self.peer_finished {
            self.tls.read_tls(&mut wire)?;
            let processed = self.tls.process_new_packets();
            let mut reader = self.tls.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                plain.append(chunk);
                let len = chunk.len();
                reader.consume(len);
            }
            let state =
                processed.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            self.peer_finished = state.peer_has_closed();
        }
        Ok(())
    }

    fn encrypt(&mut self, plain: &[u8]) -> io::Result<()> {
        self.tls.writer().write_all(plain)
    }

    fn finish(&mut self) {
        self.tls.send_close_notify();
    }

    fn drain(&mut self, wire: &mut Fifo) {
        while self.tls.wants_write() {
            self.tls.write_tls(wire).expect("a buffer takes every write");
        }
    }

    fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    fn peer_has_finished(&self) -> bool {
        self.peer_finished
    }
}

/// What a TLS handshake settled.
///
/// ```
/// fn host<'a>(conn: &'a handbell::TcpConnection) -> Option<&'a str> {
///     conn.tls()?.server_name()
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TlsInfo<'a>(&'a Connection);

impl<'a> TlsInfo<'a> {
    /// The protocol that ALPN chose.
    #[must_use]
    pub fn alpn(self) -> Option<&'a [u8]> {
        self.0.alpn_protocol()
    }

    /// On a server, the name that the client asked for with SNI.
    #[must_use]
    pub fn server_name(self) -> Option<&'a str> {
        if let Connection::Server(server) = self.0 { server.server_name() } else { None }
    }

    /// The peer's verified certificates in DER, its own first. There are none if it showed none.
    pub fn peer_certificates(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.peer_certificates().unwrap_or_default().iter().map(|der| &**der)
    }
}

impl TcpConnection<'_> {
    /// The TLS session, once its handshake is done.
    #[must_use]
    pub fn tls(&self) -> Option<TlsInfo<'_>> {
        let cipher: &dyn Any = self.cipher().filter(|cipher| !cipher.is_handshaking())?;
        cipher.downcast_ref().map(|session: &Session| TlsInfo(&session.tls))
    }
}

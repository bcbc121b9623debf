//! A rustls session as a connection's codec, and what a handler may know of it.

use std::any::Any;
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use handbell_core::driver::explain;
use rustls::Connection;

use super::records::RecordCounter;
use crate::buffer::Fifo;
use crate::transport::{Codec, CodecFactory};
use crate::{CloseKind, CloseReason, Conn};

/// The size of rustls's input buffer when it holds nothing.
const IDLE_BUFFER: usize = 4 << 10;

struct Session {
    tls: Connection,
    peer_finished: bool,
    records: RecordCounter,
    /// The wire bytes that rustls holds, because their record or handshake is not complete.
    held: usize,
}

pub(super) fn codec_factory(
    handshake_timeout: Duration,
    begin: impl Fn() -> io::Result<Connection> + Send + Sync + 'static,
) -> CodecFactory {
    let make = move || -> Result<Box<dyn Codec>, CloseReason> {
        let mut tls = begin().map_err(|error| CloseReason::because(CloseKind::Tls, error))?;
        // It is drained after every record, and the connection's own limits count the result.
        tls.set_buffer_limit(None);
        Ok(Box::new(Session {
            tls,
            peer_finished: false,
            records: RecordCounter::default(),
            held: 0,
        }))
    };
    CodecFactory { make: Arc::new(make), handshake_timeout }
}

/// A source that never has anything to read.
struct NoInput;

impl Read for NoInput {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::WouldBlock.into())
    }
}

impl Codec for Session {
    fn decode(&mut self, wire: &[u8], plain: &mut Fifo) -> io::Result<()> {
        let mut rest = wire;
        while !rest.is_empty() && !self.peer_finished {
            self.tls.read_tls(&mut rest)?;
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
        let (seen, incomplete) = (self.held + wire.len(), self.records.advance(wire));
        self.held = if self.tls.is_handshaking() { seen } else { incomplete };
        if self.held == 0 && seen > IDLE_BUFFER {
            // rustls shrinks its input buffer only when it is next asked to read.
            let _ = self.tls.read_tls(&mut NoInput);
        }
        Ok(())
    }

    fn encode(&mut self, plain: &[u8]) -> io::Result<()> {
        self.tls.writer().write_all(plain).map_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            if cause == Some(&rustls::Error::EncryptError) {
                let what = "the session has sent as many records as its keys allow, and only \
                            TLS 1.3 can renew them";
                return explain(what, error);
            }
            error
        })
    }

    fn finish(&mut self) {
        self.tls.send_close_notify();
    }

    fn has_output(&self) -> bool {
        self.tls.wants_write()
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

    fn memory(&self) -> usize {
        if self.held > IDLE_BUFFER { self.held } else { 0 }
    }

    fn failure(&self, error: io::Error) -> CloseReason {
        CloseReason::because(CloseKind::Tls, error)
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

impl Conn<'_> {
    /// The TLS session, once its handshake is done.
    #[must_use]
    pub fn tls(&self) -> Option<TlsInfo<'_>> {
        let codec: &dyn Any =
            self.0.entry().transport.codec().filter(|codec| !codec.is_handshaking())?;
        codec.downcast_ref().map(|session: &Session| TlsInfo(&session.tls))
    }
}

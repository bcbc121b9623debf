//! A session that stays with rustls, as a connection's codec, and what a handler may know of any session.
//!
//! Dialled sessions stay with rustls, since their tickets come after the handshake, and so do those of a user's
//! own configuration.

use std::any::Any;
use std::io::{self, BufRead, Read, Write};

use handbell_core::driver::explain;
use rustls::Connection;
use rustls::pki_types::CertificateDer;

use super::accepted::Accepted;
use super::boundaries::RecordCounter;
use crate::buffer::Fifo;
use crate::transport::{Codec, CodecFactory};
use crate::{CloseKind, CloseReason, Conn};

/// The size of rustls's input buffer when it holds nothing.
pub(super) const IDLE_BUFFER: usize = 4 << 10;

struct Session {
    tls: Connection,
    peer_finished: bool,
    records: RecordCounter,
    /// The wire bytes that rustls holds, because their record or handshake is not complete.
    held: usize,
}

pub(super) fn codec(mut tls: Connection) -> Box<dyn Codec> {
    // rustls's output is drained after every record, and the connection's own limits count the result.
    tls.set_buffer_limit(None);
    Box::new(Session { tls, peer_finished: false, records: RecordCounter::default(), held: 0 })
}

pub(super) fn codec_factory(
    handshake_timeout: std::time::Duration,
    begin: impl Fn() -> io::Result<Box<dyn Codec>> + Send + Sync + 'static,
) -> CodecFactory {
    let make = move || begin().map_err(|error| CloseReason::because(CloseKind::Tls, error));
    CodecFactory {
        make: std::sync::Arc::new(make),
        handshake_timeout,
        admits: None,
        with_alpn: None,
    }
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

    fn encode(&mut self, plain: &[u8], wire: &mut Fifo) -> io::Result<()> {
        self.tls.writer().write_all(plain).map_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            if cause == Some(&rustls::Error::EncryptError) {
                let what = "the session has sent as many records as its keys allow, and only \
                            TLS 1.3 can renew them";
                return explain(what, error);
            }
            error
        })?;
        self.drain(wire);
        Ok(())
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
pub struct TlsInfo<'a> {
    alpn: Option<&'a [u8]>,
    server_name: Option<&'a str>,
    certificates: &'a [CertificateDer<'static>],
}

impl<'a> TlsInfo<'a> {
    pub(super) fn new(
        alpn: Option<&'a [u8]>,
        server_name: Option<&'a str>,
        certificates: &'a [CertificateDer<'static>],
    ) -> Self {
        Self { alpn, server_name, certificates }
    }

    /// What the handshake of `codec` has settled, if that is a TLS session.
    pub(crate) fn of(codec: &'a dyn Codec) -> Option<Self> {
        let codec: &dyn Any = Some(codec).filter(|codec| !codec.is_handshaking())?;
        let Some(Session { tls, .. }) = codec.downcast_ref() else {
            return codec.downcast_ref().map(Accepted::info);
        };
        let server_name =
            if let Connection::Server(server) = tls { server.server_name() } else { None };
        Some(Self::new(
            tls.alpn_protocol(),
            server_name,
            tls.peer_certificates().unwrap_or_default(),
        ))
    }

    /// The protocol that ALPN chose.
    #[must_use]
    pub fn alpn(self) -> Option<&'a [u8]> {
        self.alpn
    }

    /// On a server, the name that the client asked for with SNI.
    #[must_use]
    pub fn server_name(self) -> Option<&'a str> {
        self.server_name
    }

    /// The peer's verified certificates in DER, its own first. There are none if it showed none.
    pub fn peer_certificates(self) -> impl Iterator<Item = &'a [u8]> {
        self.certificates.iter().map(|der| &**der)
    }
}

impl Conn<'_> {
    /// The TLS session, once its handshake is done.
    #[must_use]
    pub fn tls(&self) -> Option<TlsInfo<'_>> {
        TlsInfo::of(self.0.entry().transport.codec()?)
    }
}

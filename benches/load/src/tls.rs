//! The client's side of TLS, on rustls.

use std::io::{BufRead, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::Resumption;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// The one certificate that the client accepts. So that every server does the same work, the client
/// offers only TLS 1.3, X25519 and AES-128-GCM, and never resumes a session.
#[derive(Clone)]
pub struct Trust(Arc<ClientConfig>);

impl Trust {
    /// The name that the certificate must be for.
    pub const NAME: &str = "localhost";

    pub fn only(certificate: CertificateDer) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(certificate)?;
        #[allow(deprecated, reason = "a load client has no need of post-quantum key exchange")]
        let mut provider = ring::default_provider();
        provider.cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
        provider.kx_groups = vec![ring::kx_group::X25519];
        let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(config)))
    }

    pub(crate) fn handshake(&self, stream: &mut TcpStream) -> Result<Tls> {
        let mut connection = ClientConnection::new(self.0.clone(), Self::NAME.try_into()?)?;
        while connection.is_handshaking() || connection.wants_write() {
            connection.complete_io(stream).context("the TLS handshake failed")?;
        }
        Ok(Tls(Box::new(connection)))
    }
}

impl Tls {
    pub fn into_stream(
        self,
        socket: TcpStream,
    ) -> rustls::StreamOwned<ClientConnection, TcpStream> {
        rustls::StreamOwned::new(*self.0, socket)
    }
}

/// A connection's TLS state after its handshake.
pub(crate) struct Tls(Box<ClientConnection>);

impl Tls {
    /// Replaces `bytes` with the records that carry them.
    pub fn seal(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        self.0.writer().write_all(bytes)?;
        bytes.clear();
        while self.0.wants_write() {
            self.0.write_tls(bytes)?;
        }
        Ok(())
    }

    /// The record that ends the session.
    pub fn close(mut self) -> Result<Vec<u8>> {
        self.0.send_close_notify();
        let mut record = Vec::new();
        self.0.write_tls(&mut record)?;
        Ok(record)
    }

    /// Gives `receive` the plain text in `records`.
    pub fn open(
        &mut self,
        mut records: &[u8],
        mut receive: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while !records.is_empty() {
            self.0.read_tls(&mut records)?;
            self.0.process_new_packets()?;
            let mut reader = self.0.reader();
            loop {
                let text = match reader.fill_buf() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    text => text?,
                };
                let length = text.len();
                ensure!(length > 0, "the server ended TLS");
                receive(text)?;
                reader.consume(length);
            }
        }
        Ok(())
    }
}

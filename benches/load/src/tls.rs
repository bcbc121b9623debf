//! The client's side of TLS, on rustls.

use std::io::{BufRead, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// The one certificate that the client accepts.
#[derive(Clone)]
pub struct Trust(Arc<ClientConfig>);

impl Trust {
    /// The name that the certificate must be for.
    pub const NAME: &str = "localhost";

    pub fn only(certificate: CertificateDer) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(certificate)?;
        #[allow(deprecated, reason = "a load client has no need of post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(Self(Arc::new(builder.with_root_certificates(roots).with_no_client_auth())))
    }

    pub(crate) fn handshake(&self, stream: &mut TcpStream) -> Result<Tls> {
        let mut connection = ClientConnection::new(self.0.clone(), Self::NAME.try_into()?)?;
        while connection.is_handshaking() || connection.wants_write() {
            connection.complete_io(stream).context("the TLS handshake failed")?;
        }
        Ok(Tls(Box::new(connection)))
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

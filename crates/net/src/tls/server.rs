//! `ServerTls`: a server's certificate and settings.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection};

use super::{HANDSHAKE_TIMEOUT, pem, protocols, session};
use crate::transport::CodecFactory;
use crate::{Acceptor, TcpConnection};

/// A server's certificate and TLS settings. See the [module's example](super).
#[derive(Clone, Debug)]
#[must_use = "it applies only to the acceptors and connections that are given it"]
pub struct ServerTls {
    config: Arc<ServerConfig>,
    /// `None` for a custom configuration.
    files: Option<Arc<Files>>,
    handshake_timeout: Duration,
}

#[derive(Debug)]
struct Files {
    chain: PathBuf,
    key: PathBuf,
    loaded: RwLock<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Files {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.loaded.read().clone())
    }
}

fn configure(files: Arc<Files>, clients: Arc<dyn ClientCertVerifier>) -> Arc<ServerConfig> {
    let versions =
        ServerConfig::builder_with_provider(pem::provider()).with_safe_default_protocol_versions();
    let versions = versions.expect("ring has suites for both versions");
    Arc::new(versions.with_client_cert_verifier(clients).with_cert_resolver(files))
}

impl ServerTls {
    /// Reads a certificate chain, the server's own first, and its key. One file may hold both.
    ///
    /// # Errors
    /// If a file cannot be read or the key does not match. The error names the file.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Self> {
        let (chain, key) = (chain.as_ref().to_owned(), key.as_ref().to_owned());
        let files = Arc::new(Files { loaded: pem::identity(&chain, &key)?.into(), chain, key });
        let config = configure(files.clone(), WebPkiClientVerifier::no_client_auth());
        Ok(Self { config, files: Some(files), handshake_timeout: HANDSHAKE_TIMEOUT })
    }

    /// Uses a configuration of your own, for what this type does not offer.
    #[cfg(feature = "rustls-0_23")]
    pub fn from_rustls_0_23(config: Arc<ServerConfig>) -> Self {
        Self { config, files: None, handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    /// The ALPN protocols that the server speaks, best first. A client that offers only others is
    /// refused.
    pub fn alpn(mut self, names: &[&str]) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = protocols(names);
        self
    }

    /// Admits only clients with a certificate from one of the authorities in the PEM file `ca`.
    ///
    /// # Errors
    /// If the file cannot be read, or this is a custom configuration.
    pub fn require_client_certificates(self, ca: impl AsRef<Path>) -> io::Result<Self> {
        let roots = Arc::new(pem::roots(ca.as_ref())?);
        let clients = WebPkiClientVerifier::builder_with_provider(roots, pem::provider()).build();
        let mut config = configure(self.files()?.clone(), clients.map_err(io::Error::other)?);
        Arc::make_mut(&mut config).alpn_protocols = self.config.alpn_protocols.clone();
        Ok(Self { config, ..self })
    }

    /// How long the peer may take over each of its steps in a handshake. The default is 10 s.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }

    /// Reads the certificate and key again, for all later handshakes of this value and its clones.
    ///
    /// # Errors
    /// As [`from_pem_files`](Self::from_pem_files). The old certificate then stays in use.
    pub fn reload(&self) -> io::Result<()> {
        let files = self.files()?;
        *files.loaded.write() = pem::identity(&files.chain, &files.key)?;
        Ok(())
    }

    fn files(&self) -> io::Result<&Arc<Files>> {
        let message = "a custom TLS configuration manages its own certificates";
        self.files.as_ref().ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, message))
    }

    fn codec_factory(&self) -> CodecFactory {
        let config = self.config.clone();
        session::codec_factory(self.handshake_timeout, move || {
            ServerConnection::new(config.clone()).map(Into::into).map_err(io::Error::other)
        })
    }
}

impl Acceptor {
    /// Serves TLS on this address.
    pub fn tls(mut self, tls: &ServerTls) -> Self {
        self.codec = Some(tls.codec_factory());
        self
    }
}

impl TcpConnection<'_> {
    /// Starts TLS on an open connection, as its server. What is queued already goes out in the
    /// clear, and later sends wait for the handshake. Input that this callback leaves is taken as
    /// the start of the handshake, so stop parsing.
    ///
    /// # Errors
    /// If the connection is not open or has TLS already, and in the `on_close` of a hand-over.
    pub fn start_tls_server(&mut self, tls: &ServerTls) -> io::Result<()> {
        self.start_tls(&tls.codec_factory())
    }
}

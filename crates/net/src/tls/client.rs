//! `ClientTls`: whom a client trusts, and its settings.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::provider::provider;
use super::{HANDSHAKE_TIMEOUT, pem, protocols, session, system_roots};
use crate::transport::CodecFactory;
use crate::{Connector, TcpConnection};

/// Whom a client trusts, and its TLS settings. The server's certificate is always verified.
///
/// ```no_run
/// use handbell::Connector;
/// use handbell::tls::ClientTls;
///
/// let tls = ClientTls::from_ca_file("ca.pem")?;
/// let upstream = Connector::new("localhost:2443").tls(&tls, "localhost");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "it applies only to the connectors and connections that are given it"]
pub struct ClientTls {
    config: Arc<ClientConfig>,
    handshake_timeout: Duration,
}

impl ClientTls {
    /// Trusts the system's authorities, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    /// What cannot be read is left out, with a warning in the log.
    ///
    /// # Errors
    /// If there are none.
    pub fn from_system_roots() -> io::Result<Self> {
        system_roots::load().map(Self::trusting)
    }

    /// Trusts only the authorities in the PEM file `ca`.
    pub fn from_ca_file(ca: impl AsRef<Path>) -> io::Result<Self> {
        pem::roots(ca.as_ref()).map(Self::trusting)
    }

    /// Uses a configuration of your own, for what this type does not offer.
    #[cfg(feature = "rustls-0_23")]
    pub fn from_rustls_0_23(config: Arc<ClientConfig>) -> Self {
        Self { config, handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    fn trusting(roots: RootCertStore) -> Self {
        let versions =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let versions = versions.expect("the provider has suites for both versions");
        let config = Arc::new(versions.with_root_certificates(roots).with_no_client_auth());
        Self { config, handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    /// The ALPN protocols to offer, best first.
    pub fn alpn(mut self, names: &[&str]) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = protocols(names);
        self
    }

    /// The certificate chain and key, as PEM files, to show a server that asks for them.
    pub fn identity(mut self, chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Self> {
        let identity = SingleCertAndKey::from(pem::identity(chain.as_ref(), key.as_ref())?);
        Arc::make_mut(&mut self.config).client_auth_cert_resolver = Arc::new(identity);
        Ok(self)
    }

    /// How long the peer may take over each of its steps in a handshake. The default is 10 s.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }

    fn codec_factory(&self, server_name: &str) -> CodecFactory {
        let (config, text) = (self.config.clone(), server_name.to_owned());
        session::codec_factory(self.handshake_timeout, move || {
            let name = ServerName::try_from(text.clone()).map_err(|_| {
                // The text is not printed, since it may be a URL with a password.
                let message = "the server's name is not a host name or an IP address with no port";
                io::Error::new(io::ErrorKind::InvalidInput, message)
            })?;
            ClientConnection::new(config.clone(), name)
                .map(|tls| session::codec(tls.into()))
                .map_err(io::Error::other)
        })
    }
}

impl Connector {
    /// Dials with TLS. The server's certificate must be for `server_name`, a host name or an IP
    /// address without a port.
    pub fn tls(mut self, tls: &ClientTls, server_name: &str) -> Self {
        self.codec = Some(tls.codec_factory(server_name));
        self
    }
}

impl TcpConnection<'_> {
    /// [`start_tls_server`](Self::start_tls_server), as the client of `server_name`.
    pub fn start_tls_client(&mut self, tls: &ClientTls, server_name: &str) -> io::Result<()> {
        self.conn.0.start_tls(&tls.codec_factory(server_name))
    }
}

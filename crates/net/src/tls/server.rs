//! `ServerTls`: a server's certificates and settings.

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[cfg(feature = "rustls-0_23")]
use rustls::ServerConfig;
use rustls::ServerConnection;

use super::accepted::Accepted;
use super::files::CertificateFiles;
use super::resumption::{Current, RotatingConfig, Settings};
use super::{HANDSHAKE_TIMEOUT, protocols, session};
use crate::transport::{Codec, CodecFactory};
use crate::{Acceptor, TcpConnection};

/// A server's certificates and TLS settings. See the [module's example](super).
///
/// A session resumes on every loop and acceptor that has this value or a clone of it.
///
/// # Resuming sessions
///
/// The server gives each client an encrypted ticket, and stores nothing. [`alpn`](Self::alpn) and
/// [`require_client_certificates`](Self::require_client_certificates) return a value with new ticket keys. A ticket lasts
/// for 6 to 12 hours, or for up to an hour with client certificates. It is refused for another name, and after a reload or
/// a restart that changes any certificate or authority. A client whose chain is over about 16 KiB gets none. A TLS 1.2
/// client that does not use tickets can resume from a cache of about 256 sessions.
#[derive(Clone, Debug)]
#[must_use = "it applies only to the acceptors and connections that are given it"]
pub struct ServerTls {
    config: Config,
    handshake_timeout: Duration,
}

#[derive(Clone, Debug)]
enum Config {
    FromFiles(Arc<RotatingConfig>),
    #[cfg(feature = "rustls-0_23")]
    Custom(Arc<ServerConfig>),
}

impl From<Settings> for Config {
    fn from(settings: Settings) -> Self {
        Self::FromFiles(RotatingConfig::new(settings))
    }
}

impl ServerTls {
    /// Reads a certificate chain, the server's own first, and its key. One file may hold both.
    ///
    /// # Errors
    /// If a file cannot be read or the key does not match. The error names the file.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_pem_pairs([(chain, key)])
    }

    /// Serves several certificates, each given as the paths of its chain and its key.
    ///
    /// A client gets the certificate whose `subjectAltName` has the name that it asks for with SNI.
    /// Failing that, it gets one with a matching wildcard, and failing that, the first. If several
    /// have the same name, it gets the first that is in date and that it can verify, with RSA tried
    /// last. A certificate that is out of date is logged when it loads.
    ///
    /// ```no_run
    /// use handbell::tls::ServerTls;
    ///
    /// let tls = ServerTls::from_pem_pairs([("www.pem", "www.key"), ("mail.pem", "mail.key")])?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`from_pem_files`](Self::from_pem_files), if there is no pair, or if a certificate could
    /// never be chosen because it has no DNS name and is not the default.
    pub fn from_pem_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
    ) -> io::Result<Self> {
        let paths =
            pairs.into_iter().map(|(chain, key)| (chain.as_ref().into(), key.as_ref().into()));
        let settings = Settings {
            files: Arc::new(CertificateFiles::load(paths.collect())?),
            clients: None,
            alpn: Vec::new(),
        };
        Ok(Self { config: settings.into(), handshake_timeout: HANDSHAKE_TIMEOUT })
    }

    /// Uses a rustls configuration of your own, for settings that this type does not offer.
    /// [`reload`](Self::reload) and
    /// [`require_client_certificates`](Self::require_client_certificates) then return errors. Only the
    /// configuration's own ALPN protocols are offered, or those that you give to [`alpn`](Self::alpn).
    #[cfg(feature = "rustls-0_23")]
    pub fn from_rustls_0_23(config: Arc<ServerConfig>) -> Self {
        Self { config: Config::Custom(config), handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    /// The ALPN protocols that the server speaks, best first. A client that offers only others is
    /// refused. By default it has those that the listener's handler asks for, which usually are none.
    pub fn alpn(self, names: &[&str]) -> Self {
        let alpn = protocols(names);
        let config = match self.config {
            Config::FromFiles(config) => Config::FromFiles(config.with_alpn(alpn)),
            #[cfg(feature = "rustls-0_23")]
            Config::Custom(mut config) => {
                Arc::make_mut(&mut config).alpn_protocols = alpn;
                Config::Custom(config)
            }
        };
        Self { config, ..self }
    }

    /// Admits only clients with a certificate from one of the authorities in the PEM file `ca`. A
    /// client that resumes its session must still show its certificate once an hour.
    ///
    /// # Errors
    /// If the file cannot be read, or this is a custom configuration.
    pub fn require_client_certificates(self, ca: impl AsRef<Path>) -> io::Result<Self> {
        let clients = Some(self.settings()?.files.load_authorities(ca.as_ref().into())?);
        Ok(Self { config: Settings { clients, ..self.settings()?.clone() }.into(), ..self })
    }

    /// How long the peer may take over each of its steps in a handshake. The default is 10 s.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }

    /// Reads every certificate, key and client authority again, for all later connections of this
    /// value and its clones. If any of them has changed, earlier sessions no longer resume.
    ///
    /// # Errors
    /// As [`from_pem_pairs`](Self::from_pem_pairs). Nothing is then replaced.
    pub fn reload(&self) -> io::Result<()> {
        self.settings()?.files.reload()
    }

    fn settings(&self) -> io::Result<&Settings> {
        match &self.config {
            Config::FromFiles(config) => Ok(config.settings()),
            #[cfg(feature = "rustls-0_23")]
            Config::Custom(_) => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "a custom TLS configuration manages its own certificates",
            )),
        }
    }

    fn codec_factory(&self) -> CodecFactory {
        let config = self.config.clone();
        let begin = |config| ServerConnection::new(config).map_err(io::Error::other);
        let factory = session::codec_factory(self.handshake_timeout, move || match &config {
            Config::FromFiles(config) => {
                let Current { config, authorities } = config.at(Instant::now())?;
                Ok(Box::new(Accepted::new(begin(config)?, authorities)))
            }
            #[cfg(feature = "rustls-0_23")]
            Config::Custom(config) => Ok(session::codec(begin(config.clone())?.into())),
        });
        let config = self.config.clone();
        let admits = move |codec: &dyn Codec| match &config {
            Config::FromFiles(config) => {
                let session = (codec as &dyn Any).downcast_ref::<Accepted>();
                session.is_some_and(|session| session.is_admitted_by(config))
            }
            // What a custom configuration asks of its clients cannot be known.
            #[cfg(feature = "rustls-0_23")]
            Config::Custom(_) => false,
        };
        CodecFactory { admits: Some(Arc::new(admits)), ..factory }
    }
}

impl Acceptor {
    /// Serves TLS on this address.
    pub fn tls(mut self, tls: &ServerTls) -> Self {
        let (mut codec, own) = (tls.codec_factory(), tls.clone());
        if tls.settings().is_ok_and(|settings| settings.alpn.is_empty()) {
            codec.with_alpn = Some(Arc::new(move |names| own.clone().alpn(names).codec_factory()));
        }
        self.codec = Some(codec);
        self
    }
}

impl TcpConnection<'_> {
    /// Starts TLS on an open connection, as the server side. Output that is already queued is sent
    /// unencrypted, and later sends wait for the handshake.
    ///
    /// The callback's `Input` looks empty from this call on, and what was left in it is taken as
    /// the start of the handshake. So plain text behind the command fails the handshake.
    ///
    /// # Errors
    /// If the connection is not open or has TLS already, and in the `on_close` of a hand-over.
    pub fn start_tls_server(&mut self, tls: &ServerTls) -> io::Result<()> {
        self.conn.0.start_tls(&tls.codec_factory())
    }
}

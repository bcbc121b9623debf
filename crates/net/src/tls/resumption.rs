//! Decides which sessions may resume, by replacing a server's configuration and its ticket keys.
//!
//! rustls resumes a session only for the SNI name that began it. It does not check a ticket's age,
//! or look at either side's certificate again, so those limits come from which keys are kept. A
//! connection keeps the configuration that it began with, so a handshake that spans a replacement
//! cannot turn an old ticket into a new one.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rustls::server::{ProducesTickets, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

use super::certificates::Certificates;
use super::files::{AuthorityFile, CertificateFiles};
use super::provider::{provider, ticket_key};

/// How long one key encrypts new tickets. It decrypts them for as long again.
const KEY_PERIOD: Duration = Duration::from_secs(6 * 60 * 60);
/// The period when clients must show a certificate. No ticket outlives it, because each resumption
/// earns a new ticket, and a client could otherwise go on for ever after its certificate expired.
const CLIENT_CERTIFICATE_PERIOD: Duration = Duration::from_secs(60 * 60);
/// The largest session that gets a ticket. A session includes the client's chain, and its ticket
/// must fit in a later ClientHello.
const MAX_SESSION: usize = 16 << 10;

/// What a server's configuration is made from.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub files: Arc<CertificateFiles>,
    /// If this is `None`, clients need no certificate.
    pub clients: Option<Arc<AuthorityFile>>,
    pub alpn: Vec<Vec<u8>>,
}

/// What the files held at one moment. A ticket is good only for as long as none of it changes.
#[derive(Debug)]
struct Loaded {
    certificates: Arc<Certificates>,
    authorities: Option<Arc<RootCertStore>>,
}

impl Settings {
    fn loaded(&self) -> Loaded {
        let authorities = self.clients.as_ref().map(|file| file.authorities());
        Loaded { certificates: self.files.certificates(), authorities }
    }
}

impl PartialEq for Loaded {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.certificates, &other.certificates)
            && self.authorities.as_ref().map(Arc::as_ptr)
                == other.authorities.as_ref().map(Arc::as_ptr)
    }
}

/// The configuration for one set of settings, which all loops share. Other settings have other keys,
/// so a ticket from a server that admits everyone is of no use at one that does not.
#[derive(Debug)]
pub(super) struct RotatingConfig {
    settings: Settings,
    started: Instant,
    /// `None` until the first handshake.
    current: RwLock<Option<Generation>>,
}

/// A configuration, with the period and the certificates that it is for.
#[derive(Debug)]
struct Generation {
    period: u64,
    loaded: Loaded,
    key: Arc<dyn ProducesTickets>,
    config: Arc<ServerConfig>,
}

impl RotatingConfig {
    pub fn new(settings: Settings) -> Self {
        Self { settings, started: Instant::now(), current: RwLock::new(None) }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The configuration for a handshake that begins at `now`.
    pub fn at(&self, now: Instant) -> io::Result<Arc<ServerConfig>> {
        let verifies_clients = self.settings.clients.is_some();
        let length = if verifies_clients { CLIENT_CERTIFICATE_PERIOD } else { KEY_PERIOD };
        let period = now.duration_since(self.started).as_secs() / length.as_secs();
        let still_valid = |current: &Option<Generation>| {
            let current = current.as_ref().filter(|current| current.period >= period)?;
            (current.loaded == self.settings.loaded()).then(|| current.config.clone())
        };
        if let Some(config) = still_valid(&self.current.read()) {
            return Ok(config);
        }
        let mut current = self.current.write();
        // Another loop may have replaced it while this one waited for the lock.
        if let Some(config) = still_valid(&current) {
            return Ok(config);
        }

        let loaded = self.settings.loaded();
        let previous = current
            .as_ref()
            .filter(|old| !verifies_clients && old.period + 1 == period && old.loaded == loaded);
        let key = ticket_key().map_err(io::Error::other)?;
        let keys = TicketKeys {
            current: key.clone(),
            previous: previous.map(|old| old.key.clone()),
            lifetime: length,
        };
        let config = self.configure(&loaded, keys);
        *current = Some(Generation { period, loaded, key, config: config.clone() });
        Ok(config)
    }

    /// Each configuration also has its own cache, for TLS 1.2 clients that take no tickets.
    fn configure(&self, loaded: &Loaded, keys: TicketKeys) -> Arc<ServerConfig> {
        let clients = match loaded.authorities.clone() {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, provider())
                .build()
                .expect("a file of authorities has at least one"),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for both versions")
            .with_client_cert_verifier(clients)
            .with_cert_resolver(loaded.certificates.clone());
        config.alpn_protocols = self.settings.alpn.clone();
        config.ticketer = Arc::new(keys);
        Arc::new(config)
    }
}

/// The key for new tickets, and the one before it if its tickets are still good.
#[derive(Debug)]
struct TicketKeys {
    current: Arc<dyn ProducesTickets>,
    previous: Option<Arc<dyn ProducesTickets>>,
    /// How long clients are told to keep a ticket.
    lifetime: Duration,
}

impl ProducesTickets for TicketKeys {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.lifetime.as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        if session.len() > MAX_SESSION { None } else { self.current.encrypt(session) }
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.current.decrypt(ticket).or_else(|| self.previous.as_ref()?.decrypt(ticket))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::NamedTempFile;

    use super::*;

    struct Server(RotatingConfig, NamedTempFile);

    impl Server {
        fn new(verifies_clients: bool) -> Self {
            let file = NamedTempFile::new().unwrap();
            issue(&file);
            let files = CertificateFiles::load(vec![(file.path().into(), file.path().into())]);
            let files = Arc::new(files.unwrap());
            let clients =
                verifies_clients.then(|| files.load_authorities(file.path().into()).unwrap());
            let settings = Settings { files, clients, alpn: Vec::new() };
            Self(RotatingConfig::new(settings), file)
        }

        fn keys(&self, minute: u64) -> Arc<dyn ProducesTickets> {
            self.0.at(self.0.started + Duration::from_secs(60 * minute)).unwrap().ticketer.clone()
        }

        fn ticket(&self, minute: u64) -> Vec<u8> {
            self.keys(minute).encrypt(b"session").unwrap()
        }

        fn accepts(&self, minute: u64, ticket: &[u8]) -> bool {
            self.keys(minute).decrypt(ticket).is_some()
        }
    }

    fn issue(file: &NamedTempFile) {
        let new = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(file, new.cert.pem() + &new.signing_key.serialize_pem()).unwrap();
    }

    #[test]
    fn a_ticket_outlives_one_rotation_and_not_two() {
        let server = Server::new(false);
        let (old, new) = (server.ticket(359), server.ticket(360));
        assert!(server.accepts(719, &old));
        assert!(!server.accepts(720, &old));
        assert!(server.accepts(720, &new));
    }

    #[test]
    fn a_ticket_expires_on_an_idle_server() {
        let server = Server::new(false);
        assert!(!server.accepts(720, &server.ticket(0)));
    }

    #[test]
    fn a_loop_with_an_earlier_time_does_not_rotate_back() {
        let server = Server::new(false);
        let ticket = server.ticket(360);
        assert!(server.accepts(359, &ticket) && server.accepts(361, &ticket));
    }

    #[test]
    fn a_client_shows_its_certificate_again_every_hour() {
        let server = Server::new(true);
        let (ticket, slow_handshake) = (server.ticket(0), server.keys(59));
        assert!(server.accepts(59, &ticket));
        assert!(!server.accepts(60, &ticket));
        assert!(!server.accepts(60, &slow_handshake.encrypt(b"session").unwrap()));
    }

    #[test]
    fn a_rotation_keeps_no_key_from_before_a_new_certificate() {
        let server = Server::new(false);
        let ticket = server.ticket(359);
        issue(&server.1);
        server.0.settings.files.reload().unwrap();
        assert!(!server.accepts(360, &ticket));
    }
}

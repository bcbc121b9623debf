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
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::certificates::Certificates;
use super::files::{AuthorityFile, CertificateFiles};
use super::provider::provider;
use super::tickets::{self, TicketKey, Ticketer};

/// How long one key encrypts new tickets. It decrypts them for as long again.
const KEY_PERIOD: Duration = Duration::from_secs(6 * 60 * 60);
/// The period when clients must show a certificate. No ticket outlives it, because each resumption
/// earns a new ticket, and a client could otherwise go on for ever after its certificate expired.
const CLIENT_CERTIFICATE_PERIOD: Duration = Duration::from_secs(60 * 60);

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

/// Tells one set of client authorities from another, in any process. It is zero if there are none.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct AuthoritiesDigest(pub u64);

impl Loaded {
    fn authorities_digest(&self) -> AuthoritiesDigest {
        let Some(store) = &self.authorities else { return AuthoritiesDigest::default() };
        let mut digest = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
        for root in &store.roots {
            digest.update(&root.subject);
            digest.update(&root.subject_public_key_info);
            digest.update(root.name_constraints.as_deref().unwrap_or_default());
        }
        let start = *digest.finish().as_ref().first_chunk().expect("a digest has 32 bytes");
        AuthoritiesDigest(u64::from_be_bytes(start))
    }

    fn verifier(&self) -> Arc<dyn ClientCertVerifier> {
        match self.authorities.clone() {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, provider())
                .build()
                .expect("a file of authorities has at least one"),
            None => WebPkiClientVerifier::no_client_auth(),
        }
    }
}

/// What a handshake begins with.
#[derive(Clone)]
pub(super) struct Current {
    pub config: Arc<ServerConfig>,
    pub authorities: AuthoritiesDigest,
}

/// The configuration for one set of settings, which all loops share. Other settings have other keys,
/// so a ticket from a server that admits everyone is of no use at one that does not.
pub(super) struct RotatingConfig {
    settings: Settings,
    /// `None` until the first handshake.
    current: RwLock<Option<Generation>>,
    /// The configurations that have these settings with other ALPN protocols. Listeners that offer the same
    /// ones share tickets.
    variants: RwLock<Vec<Arc<Self>>>,
}

struct Generation {
    /// When the period of `keys.0` began.
    began: Instant,
    loaded: Loaded,
    /// The key of this period, and that of the one before it.
    keys: (TicketKey, Option<TicketKey>),
    config: Current,
}

/// Every configuration of the process, so that a restart finds those that no acceptor has too.
#[cfg(feature = "restart")]
static CONFIGS: RwLock<Vec<std::sync::Weak<RotatingConfig>>> = RwLock::new(Vec::new());

impl RotatingConfig {
    pub fn new(settings: Settings) -> Arc<Self> {
        let config =
            Arc::new(Self { settings, current: RwLock::new(None), variants: RwLock::default() });
        #[cfg(feature = "restart")]
        {
            let mut all = CONFIGS.write();
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&config));
        }
        config
    }

    fn period(&self) -> Duration {
        if self.settings.clients.is_some() { CLIENT_CERTIFICATE_PERIOD } else { KEY_PERIOD }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn with_alpn(&self, alpn: Vec<Vec<u8>>) -> Arc<Self> {
        let mut variants = self.variants.write();
        if let Some(known) = variants.iter().find(|it| it.settings.alpn == alpn) {
            return known.clone();
        }
        let variant = Self::new(Settings { alpn, ..self.settings.clone() });
        variants.push(variant.clone());
        variant
    }

    /// Whether a client that showed `chain` to other authorities, or to these, would be admitted here.
    pub fn admits(&self, verified_by: AuthoritiesDigest, chain: &[CertificateDer<'_>]) -> bool {
        self.settings.clients.is_none()
            || self.at(Instant::now()).is_ok_and(|now| now.authorities == verified_by)
            || chain.split_first().is_some_and(|(own, rest)| {
                let verifier = self.settings.loaded().verifier();
                verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok()
            })
    }

    /// The configuration for a handshake that begins at `now`.
    pub fn at(&self, now: Instant) -> io::Result<Current> {
        let still_valid = |current: &Option<Generation>| {
            let current = current.as_ref().filter(|current| now < current.began + self.period())?;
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
        // A key stays for one more period, unless clients must show their certificates again.
        let previous = current.as_ref().filter(|old| {
            self.settings.clients.is_none()
                && now < old.began + 2 * self.period()
                && old.loaded == loaded
        });
        let began = previous.map_or(now, |old| old.began + self.period());
        let key = tickets::new_key().ok_or_else(|| io::Error::other("cannot make a random key"))?;
        let generation =
            self.generation(began, loaded, (key, previous.map(|old| old.keys.0.clone())));
        Ok(current.insert(generation).config.clone())
    }

    fn generation(
        &self,
        began: Instant,
        loaded: Loaded,
        keys: (TicketKey, Option<TicketKey>),
    ) -> Generation {
        let config =
            self.configure(&loaded, Ticketer::new(&keys.0, keys.1.as_ref(), self.period()));
        let config = Current { config, authorities: loaded.authorities_digest() };
        Generation { began, loaded, keys, config }
    }

    fn configure(&self, loaded: &Loaded, keys: Ticketer) -> Arc<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for both versions")
            .with_client_cert_verifier(loaded.verifier())
            .with_cert_resolver(loaded.certificates.clone());
        config.alpn_protocols = self.settings.alpn.clone();
        config.ticketer = Arc::new(keys);
        config.enable_secret_extraction = true;
        config.key_log = Arc::new(super::accepted::SecretCatcher);
        Arc::new(config)
    }
}

impl std::fmt::Debug for RotatingConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.settings.fmt(f)
    }
}

/// A digest of the certificates and client authorities, the age of the keys, and the keys. It is part of
/// restart format 2.
#[cfg(feature = "restart")]
type SavedKeys = (Vec<u8>, Duration, (TicketKey, Option<TicketKey>));

#[cfg(feature = "restart")]
impl Loaded {
    fn digest(&self, alpn: &[Vec<u8>]) -> Vec<u8> {
        let chains: Vec<Vec<&[u8]>> = self
            .certificates
            .chains()
            .map(|chain| chain.iter().map(|der| &**der).collect())
            .collect();
        let all = postcard::to_stdvec(&(chains, self.authorities_digest().0, alpn))
            .expect("a vector takes any number of bytes");
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &all).as_ref().into()
    }
}

#[cfg(feature = "restart")]
fn all_configs() -> Vec<Arc<RotatingConfig>> {
    CONFIGS.read().iter().filter_map(std::sync::Weak::upgrade).collect()
}

/// The ticket keys that can still open a ticket, of every configuration that has had a handshake.
#[cfg(feature = "restart")]
pub(crate) fn save_ticket_keys() -> Option<zeroize::Zeroizing<Vec<u8>>> {
    let save = |config: Arc<RotatingConfig>| {
        let current = config.current.read();
        let Generation { began, loaded, keys, .. } = current.as_ref()?;
        let (age, period) = (began.elapsed(), config.period());
        let keys = (keys.0.clone(), keys.1.clone().filter(|_| age < period));
        (age < 2 * period).then(|| (loaded.digest(&config.settings.alpn), age, keys))
    };
    crate::transport::to_secret_bytes(
        &all_configs().into_iter().filter_map(save).collect::<Vec<SavedKeys>>(),
    )
}

/// Gives each configuration that has no keys yet those that were saved for the same certificates and
/// client authorities. A resumed session's certificates are not checked again, so no others will do.
#[cfg(feature = "restart")]
pub(crate) fn restore_ticket_keys(saved: &[u8]) {
    let mut saved: Vec<SavedKeys> = postcard::from_bytes(saved).unwrap_or_default();
    for config in all_configs() {
        let (mut current, loaded) = (config.current.write(), config.settings.loaded());
        let digest = loaded.digest(&config.settings.alpn);
        if current.is_none()
            && let Some(index) = saved.iter().position(|it| it.0 == digest)
        {
            let (_, age, keys) = saved.remove(index);
            *current =
                Instant::now().checked_sub(age).map(|began| config.generation(began, loaded, keys));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::NamedTempFile;

    use rustls::server::ProducesTickets;

    use super::*;

    struct Server(Arc<RotatingConfig>, NamedTempFile, Instant);

    impl Server {
        fn new(verifies_clients: bool) -> Self {
            let file = NamedTempFile::new().unwrap();
            issue(&file);
            let files = CertificateFiles::load(vec![(file.path().into(), file.path().into())]);
            let files = Arc::new(files.unwrap());
            let clients =
                verifies_clients.then(|| files.load_authorities(file.path().into()).unwrap());
            let settings = Settings { files, clients, alpn: Vec::new() };
            let server = Self(RotatingConfig::new(settings), file, Instant::now());
            server.keys(0);
            server
        }

        fn keys(&self, minute: u64) -> Arc<dyn ProducesTickets> {
            self.0.at(self.2 + Duration::from_secs(60 * minute)).unwrap().config.ticketer.clone()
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

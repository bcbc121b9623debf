//! A server's certificates, and the choice of one for the name that a client asks for.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::SignatureAlgorithm;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::pem;

/// Certificates with their keys, indexed by name. Each list of candidates has the best one first.
#[derive(Debug, Default)]
pub(super) struct Certificates {
    /// All the certificates, in the order in which they were given.
    all: Vec<Arc<CertifiedKey>>,
    /// The names are in lower case, and a wildcard keeps its `*.`.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
    /// The first certificate, and any that have the same names.
    defaults: Vec<Arc<CertifiedKey>>,
}

impl Certificates {
    pub fn load(pairs: &[(PathBuf, PathBuf)]) -> io::Result<Self> {
        if pairs.is_empty() {
            let message = "a TLS server needs at least one certificate";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let (mut this, mut default_names) = (Self::default(), None);
        for (chain, key) in pairs {
            let identity = pem::identity(chain, key)?;
            let names = dns_names(&identity);
            if let Some(fault) = date_fault(&identity) {
                log::warn!("the certificate in {} {fault}", chain.display());
            }
            // Of two with no name and one kind of key, the second is most likely for other clients.
            let is_alternative = !names.is_empty()
                || this.defaults.iter().all(|it| it.key.algorithm() != identity.key.algorithm());
            if *default_names.get_or_insert_with(|| names.clone()) == names && is_alternative {
                this.defaults.push(identity.clone());
            } else if names.is_empty() {
                return Err(never_chosen(chain));
            }
            for name in names {
                this.by_name.entry(name).or_default().push(identity.clone());
            }
            this.all.push(identity);
        }
        // Nearly every client accepts RSA, so a faster key that came after it would go unused.
        for candidates in this.by_name.values_mut() {
            candidates.sort_by_key(|identity| identity.key.algorithm() == SignatureAlgorithm::RSA);
        }
        Ok(this)
    }

    pub fn chains(&self) -> impl Iterator<Item = &[CertificateDer<'static>]> {
        self.all.iter().map(|identity| identity.cert.as_slice())
    }

    /// The certificates that have exactly this name, and then those whose wildcard covers it.
    fn matching(&self, name: &str) -> Vec<&Arc<CertifiedKey>> {
        let exact = normalize(name);
        let wildcard = exact.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        let names = [Some(exact), wildcard].into_iter().flatten();
        names.filter_map(|name| self.by_name.get(&name)).flatten().collect()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if let [only] = self.all.as_slice() {
            return Some(only.clone());
        }
        let mut candidates = hello.server_name().map_or_else(Vec::new, |name| self.matching(name));
        if candidates.is_empty() {
            candidates.extend(&self.defaults);
        }
        // rustls has already removed the schemes that none of the client's cipher suites can use.
        let schemes = hello.signature_schemes();
        let mut usable = candidates.iter().filter(|it| it.key.choose_scheme(schemes).is_some());
        let current = usable.clone().find(|it| date_fault(it).is_none());
        // If none is usable, rustls fails the handshake with an error that says why.
        current.or_else(|| usable.next()).or(candidates.first()).map(|&identity| identity.clone())
    }
}

/// What is wrong with the dates of the chain's first certificate at this moment, if anything.
fn date_fault(identity: &CertifiedKey) -> Option<&'static str> {
    let leaf = webpki::EndEntityCert::try_from(identity.cert.first()?).ok()?;
    // webpki checks the dates before it looks for an authority, of which it is given none.
    let usage = webpki::KeyUsage::server_auth();
    match leaf.verify_for_usage(&[], &[], &[], UnixTime::now(), usage, None, None) {
        Err(webpki::Error::CertExpired { .. }) => Some("has expired"),
        Err(webpki::Error::CertNotValidYet { .. }) => Some("is not valid yet"),
        _ => None,
    }
}

/// The DNS names in the `subjectAltName` of the chain's first certificate.
fn dns_names(identity: &CertifiedKey) -> BTreeSet<String> {
    let leaf = identity.cert.first().and_then(|der| webpki::EndEntityCert::try_from(der).ok());
    leaf.map(|leaf| leaf.valid_dns_names().map(normalize).collect()).unwrap_or_default()
}

fn normalize(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

fn never_chosen(chain: &Path) -> io::Error {
    let message = format!(
        "cannot use the first certificate in {}: it has no DNS name in its subjectAltName, so no \
         client can ask for it. Give it first, as the default, or issue it again with a name",
        chain.display()
    );
    io::Error::new(io::ErrorKind::InvalidData, message)
}

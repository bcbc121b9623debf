//! Reads certificates and keys, with errors that name the file.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use handbell_core::driver::explain;
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

/// Named outright, because installing a default provider would change the whole process.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.to_string())
}

/// The parser's own messages show labels and lines as lists of numbers.
fn malformed(error: pem::Error) -> io::Error {
    match error {
        pem::Error::MissingSectionEnd { .. } => invalid("a PEM block has no END line"),
        pem::Error::IllegalSectionStart { .. } => invalid("a BEGIN line is malformed"),
        other => invalid(other),
    }
}

fn load<T>(what: &str, path: &Path, parse: impl FnOnce(&[u8]) -> io::Result<T>) -> io::Result<T> {
    fs::read(path)
        .and_then(|text| parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)))
        .map_err(|error| explain(format_args!("cannot read {what} from {}", path.display()), error))
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    load("certificates", path, |text| {
        let found = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>();
        Some(found.map_err(malformed)?)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| invalid("it has no PEM block that says BEGIN CERTIFICATE"))
    })
}

/// A certificate chain and the key that belongs to it.
pub(super) fn identity(chain: &Path, key: &Path) -> io::Result<Arc<CertifiedKey>> {
    let certificates = certificates(chain)?;
    let private = load("the key", key, |text| {
        PrivateKeyDer::from_pem_slice(text).map_err(|error| match error {
            _ if memchr::memmem::find(text, b"ENCRYPTED").is_some() => {
                invalid("it needs a passphrase, which `openssl pkey` can remove")
            }
            pem::Error::NoItemsFound => invalid("it has no PEM block that says PRIVATE KEY"),
            other => malformed(other),
        })
    })?;
    let (chain, key) = (chain.display(), key.display());
    CertifiedKey::from_der(certificates, private, &provider()).map(Arc::new).map_err(|error| {
        invalid(match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("the key in {key} does not match the first certificate in {chain}")
            }
            other => {
                format!("cannot use the key in {key} with the certificate in {chain}: {other}")
            }
        })
    })
}

pub(super) fn roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        let added = roots.add(certificate);
        added.map_err(|error| invalid(format!("cannot trust {}: {error}", path.display())))?;
    }
    Ok(roots)
}

//! Loads certificates and keys from PEM files, with errors that name the file and the cause.
//!
//! No error quotes a file, because it may hold a private key.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use handbell_core::driver::explain;
use pem::Pem;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore};

use super::provider;

/// Loads a certificate chain and its key, and checks that they belong together.
pub(super) fn identity(chain: &Path, key: &Path) -> io::Result<Arc<CertifiedKey>> {
    let identity = CertifiedKey::new(certificates(chain)?, load("the key", key, signing_key)?);
    let (chain, key) = (chain.display(), key.display());
    identity.keys_match().map_err(|error| match error {
        Error::InconsistentKeys(_) => {
            invalid(format!("the key in {key} does not match the first certificate in {chain}"))
        }
        Error::InvalidCertificate(cause) => {
            invalid(format!("cannot use the first certificate in {chain}: {cause}"))
        }
        other => invalid(format!("cannot use the first certificate in {chain}: {other}")),
    })?;
    Ok(Arc::new(identity))
}

/// Loads the authorities to trust.
pub(super) fn roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path)?);
    Ok(roots)
}

/// Returns every certificate in the file, of which there is at least one.
fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    load("the certificates", path, |blocks| {
        let mut found = Vec::new();
        for block in blocks {
            match block.tag() {
                "CERTIFICATE" | "X509 CERTIFICATE" => found.push(block.into_contents().into()),
                tag @ ("TRUSTED CERTIFICATE" | "PKCS7") => {
                    return Err(invalid(format!("its {tag} block is not a plain certificate")));
                }
                // Keys and their parameters may share the file.
                _ => {}
            }
        }
        // rustls parses only the first certificate of a chain, and sends the others as they are.
        match found.iter().position(|it| webpki::anchor_from_trusted_cert(it).is_err()) {
            Some(index) => Err(invalid(format!("certificate {} is damaged", index + 1))),
            None if found.is_empty() => Err(invalid("no PEM block says BEGIN CERTIFICATE")),
            None => Ok(found),
        }
    })
}

/// Takes the first private key, as OpenSSL does.
fn signing_key(blocks: Vec<Pem>) -> io::Result<Arc<dyn rustls::sign::SigningKey>> {
    let block = blocks.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
    let block = block.ok_or_else(|| invalid("no PEM block says PRIVATE KEY"))?;
    if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
        return Err(invalid("it needs a passphrase"));
    }
    let key = PrivateKeyDer::try_from(block.contents()).ok();
    key.and_then(|key| provider::signing_key(&key).ok()).ok_or_else(|| {
        invalid("it is damaged, or is not RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519")
    })
}

/// Reads a file, and gives its blocks to `parse`. An error names `what` was wanted, and the file.
fn load<T>(
    what: &str,
    path: &Path,
    parse: impl FnOnce(Vec<Pem>) -> io::Result<T>,
) -> io::Result<T> {
    // This is a common slip, and naming such a "file" would put a private key in the log.
    if path.to_string_lossy().contains("-----BEGIN") {
        let message = format!("cannot read {what}: expected the path of a file, and got PEM text");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    fs::read_to_string(path)
        .and_then(|text| parse(blocks(&text)?))
        .map_err(|error| explain(format_args!("cannot use {what} in {}", path.display()), error))
}

/// The blocks of a file, apart from any that are commented out.
fn blocks(text: &str) -> io::Result<Vec<Pem>> {
    let is_kept = |line: &&str| !line.trim_start_matches(['\u{feff}', ' ', '\t']).starts_with('#');
    let text = text.lines().filter(is_kept).collect::<Vec<_>>().join("\n");
    // The parser passes over a block whose first or last line it does not recognise.
    let markers = text.matches("-BEGIN ").count().max(text.matches("--END ").count());
    let blocks = pem::parse_many(&text).ok().filter(|blocks| blocks.len() == markers);
    blocks.ok_or_else(|| invalid("a PEM block has a bad BEGIN line, END line or Base64"))
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

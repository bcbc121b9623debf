//! Loads certificates and keys from PEM files, with errors that name the file and the cause.

mod blocks;
mod der;
mod diagnosis;

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use blocks::Block;
use handbell_core::driver::explain;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::provider;

/// Loads a certificate chain and its key, and checks that they belong together.
pub(super) fn identity(chain: &Path, key: &Path) -> io::Result<Arc<CertifiedKey>> {
    let certificates = certificates(chain)?;
    let private_key = private_key(key)?;
    let signer = provider::signing_key(&private_key).map_err(|_| {
        let cause = diagnosis::refused_key(&private_key, key);
        invalid(format!("cannot use the key in {}: {cause}", key.display()))
    })?;
    let identity = CertifiedKey::new(certificates, signer);
    identity.keys_match().map_err(|error| {
        invalid(diagnosis::refused_certificate(&identity.cert[0], chain, key, &error))
    })?;
    Ok(Arc::new(identity))
}

/// Loads the authorities to trust.
pub(super) fn roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for (number, certificate) in (1..).zip(certificates(path)?) {
        roots.add(certificate).map_err(|error| {
            let cause = diagnosis::describe(&error);
            invalid(format!("cannot trust certificate {number} in {}: {cause}", path.display()))
        })?;
    }
    Ok(roots)
}

/// Returns every certificate in the file, of which there is at least one.
pub(super) fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let certificates = load("certificates", path, |blocks| {
        let mut found = Vec::new();
        for block in blocks {
            let conversion = match block.label.as_str() {
                "CERTIFICATE" | "X509 CERTIFICATE" => {
                    found.push((block.line, block.decode::<CertificateDer>("CERTIFICATE")?));
                    continue;
                }
                "TRUSTED CERTIFICATE" => "x509",
                "PKCS7" => "pkcs7 -print_certs",
                // Keys and their parameters may share the file.
                _ => continue,
            };
            return Err(invalid(format!(
                "the {} block on line {} is not a plain certificate. Save it as FILE, and convert \
                 it with `openssl {conversion} -in FILE -out new.pem`",
                block.label, block.line
            )));
        }
        if found.is_empty() {
            return Err(invalid("it has no PEM block that says BEGIN CERTIFICATE"));
        }
        Ok(found)
    })?;
    // rustls parses only the first certificate of a chain, and sends the others as they are.
    if let Some((line, _)) = certificates.iter().find(|(_, bytes)| !der::is_complete(bytes)) {
        let path = path.display();
        let message = format!("cannot use the certificate on line {line} of {path}: it is damaged");
        return Err(invalid(message));
    }
    Ok(certificates.into_iter().map(|(_, certificate)| certificate).collect())
}

/// Returns the first private key in the file, as OpenSSL does.
fn private_key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    load("the key", path, |blocks| {
        let Some(block) = blocks.iter().find(|block| block.label.ends_with("PRIVATE KEY")) else {
            return Err(invalid("it has no PEM block that says PRIVATE KEY"));
        };
        match block.label.as_str() {
            _ if block.is_encrypted() => Err(invalid(diagnosis::encrypted_key(path))),
            label @ ("PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY") => block.decode(label),
            label => Err(invalid(diagnosis::unsupported_key(&format!("its label is {label}")))),
        }
    })
}

/// Reads a file, and gives its blocks to `parse`. An error names `what` was wanted, and the file.
fn load<T>(
    what: &str,
    path: &Path,
    parse: impl FnOnce(&[Block]) -> io::Result<T>,
) -> io::Result<T> {
    // This is a common slip, and naming such a "file" would put a private key in the log.
    if path.to_string_lossy().contains("-----BEGIN") {
        let message = format!("cannot read {what}: expected the path of a file, and got PEM text");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    fs::read(path)
        .and_then(|bytes| parse(&blocks::split(&bytes)?))
        .map_err(|error| explain(format_args!("cannot read {what} from {}", path.display()), error))
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

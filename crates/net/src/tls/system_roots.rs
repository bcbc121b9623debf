//! Loads the system's authorities, and logs whatever has to be left out.

use std::path::PathBuf;
use std::{env, io};

use rustls::RootCertStore;
use rustls_native_certs::{Error, ErrorKind};

use super::pem;

/// A damaged certificate is only a warning, since the others are enough to reach most servers.
pub(super) fn load() -> io::Result<RootCertStore> {
    let found = rustls_native_certs::load_native_certs();
    let mut certificates = found.certs;
    let mut problems = Vec::new();
    // That reader skips a block without an error if it does not recognise the BEGIN line, as when
    // two files were joined without a newline. Ours finds or reports each block. A pipe cannot be
    // read a second time.
    let file = env::var_os("SSL_CERT_FILE").map(PathBuf::from).filter(|path| path.is_file());
    match file.as_deref().map(pem::certificates) {
        Some(Ok(more)) => certificates.extend(more),
        Some(Err(error)) => problems.push(error.to_string()),
        None => {}
    }
    problems.extend(found.errors.iter().map(describe));
    certificates.sort_unstable_by(|a, b| a[..].cmp(&b[..]));
    certificates.dedup();

    let mut roots = RootCertStore::empty();
    let (added, damaged) = roots.add_parsable_certificates(certificates);
    if damaged > 0 {
        problems.push(format!("{damaged} of {} cannot be parsed", added + damaged));
    }
    if roots.is_empty() {
        let cause = problems.first().map_or("none is installed", String::as_str);
        let message = format!("cannot read the system's root certificates: {cause}");
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    }
    for problem in problems {
        log::warn!("some of the system's root certificates may be left out: {problem}");
    }
    Ok(roots)
}

/// A PEM error can quote a line of its file, which may hold a private key.
fn describe(error: &Error) -> String {
    match error.kind {
        ErrorKind::Pem(_) => "a file has a malformed PEM block".into(),
        _ => error.to_string(),
    }
}

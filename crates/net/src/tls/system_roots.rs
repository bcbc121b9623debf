//! Loads the system's authorities, and logs whatever has to be left out.

use std::io;

use rustls::RootCertStore;
use rustls_native_certs::{Error, ErrorKind};

/// A damaged certificate is only a warning, since the others are enough to reach most servers.
pub(super) fn load() -> io::Result<RootCertStore> {
    let found = rustls_native_certs::load_native_certs();
    let mut problems: Vec<_> = found.errors.iter().map(describe).collect();
    let mut roots = RootCertStore::empty();
    let (added, damaged) = roots.add_parsable_certificates(found.certs);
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

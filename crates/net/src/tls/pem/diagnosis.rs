//! Says why rustls refused a key or a certificate, and gives the `openssl` command that mends it.
//!
//! rustls has one error for every key that it cannot load, and calls our own certificate the
//! peer's. Each command writes to a new file, because the old one may hold a chain as well.

use std::path::Path;

use rustls::pki_types::PrivateKeyDer;
use rustls::{CertificateError, Error};

use super::der::{FIELD_0, FIELD_1, OBJECT_IDENTIFIER, SEQUENCE, Value};

// The object identifiers of algorithms and curves, as DER encodes them.
const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
const RSA_PSS: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a";
const EC: &[u8] = b"\x2a\x86\x48\xce\x3d\x02\x01";
const ED25519: &[u8] = b"\x2b\x65\x70";
const ED448: &[u8] = b"\x2b\x65\x71";
const P256: &[u8] = b"\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x2b\x81\x04\x00\x22";
const P521: &[u8] = b"\x2b\x81\x04\x00\x23";

const DAMAGED: &str = "it is damaged";

/// Explains why `key`, which was read from `path`, could not be loaded.
pub(super) fn refused_key(key: &PrivateKeyDer, path: &Path) -> String {
    let cause = Value::parse(key.secret_der()).and_then(|value| match key {
        PrivateKeyDer::Pkcs1(_) => refused_rsa_key(value),
        PrivateKeyDer::Sec1(_) => refused_ec_key(value, None, path),
        _ => refused_pkcs8_key(value, path),
    });
    cause.unwrap_or_else(|| DAMAGED.into())
}

/// A PKCS#8 key is a version, an algorithm with its parameters, and the key in that algorithm's own
/// form. This function and the next two return `None` for a key that is damaged.
fn refused_pkcs8_key(key: Value, path: &Path) -> Option<String> {
    let algorithm = key.field(1)?;
    let inner = || Value::parse(key.field(2)?.contents);
    match algorithm.field(0)?.contents {
        RSA => refused_rsa_key(inner()?),
        EC => refused_ec_key(inner()?, algorithm.field(1), path),
        ED25519 => None,
        RSA_PSS => Some(unsupported_key("it is an RSA-PSS key")),
        ED448 => Some(unsupported_key("it is an Ed448 key")),
        _ => Some(unsupported_key("it is for another algorithm")),
    }
}

/// An RSA key starts with a version, the modulus and the public exponent.
fn refused_rsa_key(key: Value) -> Option<String> {
    let bits = bit_length(key.field(1)?.contents);
    let cause = if ![2048, 3072, 4096].contains(&bits) {
        format!("it is an RSA key of {bits} bits")
    } else if key.field(0)?.contents != [0] {
        "it is an RSA key with more than two primes".into()
    } else if bit_length(key.field(2)?.contents) <= 16 {
        "it is an RSA key with a public exponent below 65537".into()
    } else {
        return None;
    };
    Some(unsupported_key(&cause))
}

/// An elliptic-curve key has its curve in field `[0]`, unless PKCS#8 has given it as `curve`, and
/// its public point in field `[1]`.
fn refused_ec_key(key: Value, curve: Option<Value>, path: &Path) -> Option<String> {
    let optional = |tag| key.fields().find(|field| field.tag == tag)?.field(0);
    let curve = curve.or_else(|| optional(FIELD_0))?;
    let cause = match (curve.tag, curve.contents, optional(FIELD_1)) {
        (SEQUENCE, ..) => "it has explicit parameters in place of its curve's name",
        (OBJECT_IDENTIFIER, P256 | P384, None) => "it has no public point",
        (OBJECT_IDENTIFIER, P256 | P384, Some(point)) if is_compressed(point) => {
            "its public point is compressed"
        }
        (OBJECT_IDENTIFIER, P256 | P384, _) => return None,
        (OBJECT_IDENTIFIER, P521, _) => return Some(unsupported_key("it is on the curve P-521")),
        _ => return Some(unsupported_key("it is on another curve")),
    };
    Some(format!(
        "{cause}. Write the same key in the usual form with `openssl ec -in {} \
         -param_enc named_curve -conv_form uncompressed -out new.key`",
        quote(path)
    ))
}

/// The message for a key that must be replaced, because no conversion can make it usable.
pub(super) fn unsupported_key(cause: &str) -> String {
    format!(
        "{cause}, and only RSA of 2048, 3072 or 4096 bits, P-256, P-384 and Ed25519 are \
         supported. Make a new key and certificate with {}",
        new_certificate("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout new.key")
    )
}

/// The message for a key that has a passphrase.
pub(super) fn encrypted_key(path: &Path) -> String {
    format!("it needs a passphrase. Remove it with `openssl pkey -in {} -out new.key`", quote(path))
}

/// The message for a `leaf` from the file `chain` that could not be paired with the file `key`.
pub(super) fn refused_certificate(leaf: &[u8], chain: &Path, key: &Path, error: &Error) -> String {
    let certificate = format!("the first certificate in {}", chain.display());
    match Value::parse(leaf).and_then(unsupported_form) {
        Some(cause) => format!(
            "cannot use {certificate}: {cause}. Make a new one for the same key with {}",
            new_certificate(&format!("-key {}", quote(key)))
        ),
        None if matches!(error, Error::InconsistentKeys(_)) => {
            format!("the key in {} does not match {certificate}", key.display())
        }
        None => format!("cannot use {certificate}: {}", describe(error)),
    }
}

/// Finds what OpenSSL accepts in a certificate and rustls does not.
fn unsupported_form(certificate: Value) -> Option<&'static str> {
    // The signed part is a version, a serial number, an algorithm, an issuer, a period of validity,
    // a subject and a public key. Version 1 leaves out the first of these.
    let signed = certificate.field(0)?;
    if signed.field(0)?.tag != FIELD_0 {
        return signed.field(5).map(|_| "it is X.509 version 1, and only version 3 is supported");
    }
    let public_key = signed.field(6)?;
    let algorithm = public_key.field(0)?;
    let is_unusual = algorithm.field(0)?.contents == EC
        && (algorithm.field(1)?.tag == SEQUENCE || is_compressed(public_key.field(1)?));
    is_unusual.then_some("its public key is compressed, or has explicit curve parameters")
}

/// Describes rustls's error about a certificate of our own, without calling it the peer's.
pub(super) fn describe(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(CertificateError::BadEncoding) => DAMAGED.into(),
        Error::InvalidCertificate(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

/// The command that issues a certificate. It ignores OpenSSL's configuration file, whose extensions
/// are an authority's, and cannot be added when the issuer has a version 1 certificate itself.
fn new_certificate(key_options: &str) -> String {
    format!(
        "`openssl req -x509 -config /dev/null {key_options} -days 365 -subj /CN=NAME \
         -addext subjectAltName=DNS:NAME -addext basicConstraints=CA:FALSE -out new.pem`, where \
         NAME is the host's name. Add -CA and -CAkey to have your own authority sign it"
    )
}

/// A point is a bit string: a count of unused bits, and then 4 if the point is uncompressed.
fn is_compressed(point: Value) -> bool {
    !point.contents.starts_with(&[0, 4])
}

/// The number of significant bits in a big-endian integer.
fn bit_length(integer: &[u8]) -> usize {
    let Some(first) = integer.iter().position(|&byte| byte != 0) else { return 0 };
    (integer.len() - first) * 8 - integer[first].leading_zeros() as usize
}

/// Quotes a path for the shell, so that a command can be pasted as it is.
fn quote(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

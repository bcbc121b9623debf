//! The cryptography: ring's, or aws-lc-rs's with the feature of that name.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
#[cfg(feature = "aws-lc-rs")]
use rustls::crypto::aws_lc_rs as chosen;
#[cfg(not(feature = "aws-lc-rs"))]
use rustls::crypto::ring as chosen;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::ProducesTickets;
use rustls::sign::SigningKey;

/// The provider is passed to each configuration, because installing it as rustls's default would
/// affect the whole process.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the default")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(chosen::default_provider())
}

/// Makes a random key that encrypts session tickets.
pub(super) fn ticket_key() -> Result<Arc<dyn ProducesTickets>, rustls::Error> {
    chosen::Ticketer::new()
}

/// Loads a private key. Both providers take the same keys, which are those that ring takes: any
/// crate in a program can turn the feature on, and a server's files must not depend on that.
pub(super) fn signing_key(key: &PrivateKeyDer) -> Result<Arc<dyn SigningKey>, rustls::Error> {
    #[cfg(feature = "aws-lc-rs")]
    rustls::crypto::ring::sign::any_supported_type(key)?;
    chosen::sign::any_supported_type(key)
}

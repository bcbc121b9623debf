//! The cryptography, which is that of rustls's own default provider, aws-lc-rs.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;

/// The provider is passed to each configuration, because installing it as rustls's default would
/// affect the whole process.
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// Loads a private key.
pub(super) fn signing_key(key: &PrivateKeyDer) -> Result<Arc<dyn SigningKey>, rustls::Error> {
    aws_lc_rs::sign::any_supported_type(key)
}

//! Configurations that users make with rustls itself.

use std::sync::Arc;

use handbell::Stats;
use handbell::prelude::*;
use handbell::tls::{ClientTls, ServerTls};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use suite::Certs;

use crate::support::*;

/// Has a certificate for `localhost`, and panics at any other name.
#[derive(Debug)]
struct Resolver(Arc<CertifiedKey>);

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        assert_eq!(hello.server_name(), Some("localhost"));
        Some(self.0.clone())
    }
}

#[test]
fn they_are_used_and_a_panic_in_one_ends_only_its_connection() {
    let certs = Certs::default();
    let (chain, key) = certs.issue("localhost");
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    let identity = CertifiedKey::from_der(vec![der(&chain).into()], key, &provider()).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = config
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Resolver(identity.into())));
    let tls = ServerTls::from_rustls_0_23(config.into());
    assert_eq!(tls.reload().unwrap_err().kind(), io::ErrorKind::Unsupported);
    let (server, client) =
        (Side::echo(&tls), ClientTls::from_rustls_0_23(client_config(&certs, VERSIONS[0])));

    assert!(dial(server.address, &client, "elsewhere").is_err());
    assert_eq!(server.opened().unwrap_err().kind(), CloseKind::Panicked);
    assert_eq!(Stats::of(&server.thread.handle()).panics(), 1);
    assert_eq!(dial(server.address, &client, "localhost").unwrap().certificates, [der(&chain)]);
}

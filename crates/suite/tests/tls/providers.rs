//! The cryptography is that of rustls's default provider.

use std::sync::Arc;

use handbell::tls::ServerTls;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{
    ClientConfig, ClientConnection, NamedGroup, RootCertStore, ServerConfig, StreamOwned,
};
use suite::Certs;

use crate::support::*;

fn only_post_quantum() -> Arc<CryptoProvider> {
    let kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768];
    Arc::new(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() })
}

#[test]
fn a_server_prefers_post_quantum_key_exchange() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    let mut roots = RootCertStore::empty();
    roots.add(der(&certs.ca()).into()).unwrap();
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let session = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    let mut stream = StreamOwned::new(session.unwrap(), suite::connect(server.address));
    assert_echoes(&mut stream);
    let group = stream.conn.negotiated_key_exchange_group().unwrap();
    assert_eq!(group.name(), NamedGroup::X25519MLKEM768);
}

/// These panic if handbell has turned on a second provider, or none.
#[test]
#[allow(deprecated, reason = "many programs and libraries still call this")]
fn a_programs_own_rustls_builders_find_their_provider() {
    let (certs, tls) = localhost();
    let (server, mut roots) = (Side::echo(&tls), RootCertStore::empty());
    roots.add(der(&certs.ca()).into()).unwrap();
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let session = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    assert_echoes(&mut StreamOwned::new(session.unwrap(), suite::connect(server.address)));
}

#[test]
fn a_client_reaches_a_server_that_has_only_post_quantum_key_exchange() {
    let certs = Certs::default();
    let (chain, key) = certs.issue("localhost");
    let config = ServerConfig::builder_with_provider(only_post_quantum());
    let config = config.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![der(&chain).into()], key);
    let server = Side::echo(&ServerTls::from_rustls_0_23(config.unwrap().into()));
    let session = dial(server.address, &trusting(&certs), "localhost").unwrap();
    assert_eq!(session.certificates, [der(&chain)]);
}

//! A certificate authority that lives as long as one test.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedCipherSuite};
use tempfile::TempDir;

/// A blocking TLS client.
pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

/// Connects to `address` under the name `localhost`.
pub fn connect_tls(address: SocketAddr, config: &Arc<ClientConfig>) -> TlsStream {
    let session = ClientConnection::new(config.clone(), "localhost".try_into().unwrap());
    StreamOwned::new(session.unwrap(), crate::connect(address))
}

/// An authority, and a directory of the PEM files that it has issued.
#[derive(Debug)]
pub struct Certs {
    dir: TempDir,
    issuer: Issuer<'static, KeyPair>,
}

impl Default for Certs {
    fn default() -> Self {
        let (dir, key) = (TempDir::new().unwrap(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "handbell test authority");
        fs::write(dir.path().join("ca.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
        Self { dir, issuer: Issuer::new(params, key) }
    }
}

impl Certs {
    /// The authority's own certificate.
    pub fn ca(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// A client that trusts this authority, offers only `suites`, and can show a certificate from it.
    pub fn client_config(&self, suites: &[SupportedCipherSuite]) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.ca()).unwrap()).unwrap();
        let provider =
            CryptoProvider { cipher_suites: suites.into(), ..aws_lc_rs::default_provider() };
        let (chain, key) = self.issue("client");
        let (chain, key) = (
            CertificateDer::from_pem_file(chain).unwrap(),
            PrivateKeyDer::from_pem_file(key).unwrap(),
        );
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        builder
            .unwrap()
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![chain], key)
            .unwrap()
    }

    /// As [`client_config`](Self::client_config), with every suite.
    pub fn usual_client(&self) -> Arc<ClientConfig> {
        self.client_config(aws_lc_rs::DEFAULT_CIPHER_SUITES).into()
    }

    /// Writes a new certificate for `name` and 127.0.0.1, and its key, over any earlier ones.
    pub fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        self.issue_for_years(name, name, 2000..4000)
    }

    /// As [`issue`](Self::issue), into files of their own, for a certificate that is valid in
    /// `years`.
    pub fn issue_for_years(&self, file: &str, name: &str, years: Range<i32>) -> (PathBuf, PathBuf) {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.into(), "127.0.0.1".into()]).unwrap();
        [params.not_before, params.not_after] =
            [years.start, years.end].map(|year| rcgen::date_time_ymd(year, 1, 1));
        params.distinguished_name.push(DnType::CommonName, name);
        let [chain_path, key_path] =
            ["pem", "key"].map(|kind| self.dir.path().join(format!("{file}.{kind}")));
        fs::write(&chain_path, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&key_path, key.serialize_pem()).unwrap();
        (chain_path, key_path)
    }
}

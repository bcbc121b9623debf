//! What TLS may cost in one turn, and how many records one session may send.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use handbell::Backend;
use handbell::prelude::*;
use handbell::tls::ServerTls;
use rustls::crypto::{CipherSuiteCommon, CryptoProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite};
use suite::{Certs, MIB, pattern};

use crate::support::*;

suite::on_every_backend!(
    an_open_connection_is_served_between_handshakes,
    tls_1_2_ends_at_its_record_limit_and_tls_1_3_goes_on,
);

/// Counts handshakes, and makes each take as long as a signature with a large RSA key does.
#[derive(Debug)]
struct SlowKey(Arc<CertifiedKey>, Arc<AtomicUsize>);

impl ResolvesServerCert for SlowKey {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.1.fetch_add(1, SeqCst);
        thread::sleep(Duration::from_millis(3));
        Some(self.0.clone())
    }
}

/// Settings with this provider, and the count of their handshakes.
fn slow_tls(certs: &Certs, provider: Arc<CryptoProvider>) -> (ServerTls, Arc<AtomicUsize>) {
    let ((chain, key), count) = (certs.issue("localhost"), Arc::<AtomicUsize>::default());
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    let identity = CertifiedKey::from_der(vec![der(&chain).into()], key, &provider).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SlowKey(identity.into(), count.clone())));
    (ServerTls::from_rustls_0_23(config.into()), count)
}

fn an_open_connection_is_served_between_handshakes(backend: Backend) {
    const CROWD: usize = 100;
    let certs = Certs::default();
    let (tls, handshakes) = slow_tls(&certs, provider());
    let server = Side::server(backend, Some(&tls), Script::echo());
    let mut open = connect(&server, &certs, VERSIONS[1]);
    assert_echoes(&mut open);

    // The hellos all wait when the loop next polls.
    let ((release, gate), (entered, entry)) = (mpsc::channel::<()>(), mpsc::channel());
    let event_loop = server.thread.handle();
    event_loop.queue_in_loop(move |_| _ = (entered.send(()), gate.recv())).unwrap();
    entry.recv().unwrap();
    let mut crowd: Vec<_> =
        (0..CROWD).map(|it| connect(&server, &certs, VERSIONS[it % 2])).collect();
    for client in &mut crowd {
        let hello = records(client);
        client.sock.write_all(&hello).unwrap();
    }
    // A timer takes the count in each turn, so that no other thread's delay comes into it.
    let (sender, counts) = mpsc::channel();
    let count = move |_: &mut Context| _ = sender.send(handshakes.load(SeqCst));
    event_loop.queue_in_loop(|cx| _ = cx.run_every(Duration::from_micros(100), count)).unwrap();
    drop(release);
    assert_echoes(&mut open);
    let mut before = 1;
    while before <= CROWD {
        let now = counts.recv_timeout(suite::PATIENCE).unwrap();
        assert!(now - before <= 3, "{} handshakes came between two turns", now - before);
        before = now;
    }
    crowd.iter_mut().for_each(assert_echoes);
}

/// `suite`, with keys that may encrypt only a few records.
fn short_lived(suite: SupportedCipherSuite) -> SupportedCipherSuite {
    let lower =
        |common: &CipherSuiteCommon| CipherSuiteCommon { confidentiality_limit: 20, ..*common };
    match suite {
        SupportedCipherSuite::Tls12(old) => {
            let new = Tls12CipherSuite { common: lower(&old.common), ..*old };
            SupportedCipherSuite::Tls12(Box::leak(Box::new(new)))
        }
        SupportedCipherSuite::Tls13(old) => {
            let new = Tls13CipherSuite { common: lower(&old.common), ..*old };
            SupportedCipherSuite::Tls13(Box::leak(Box::new(new)))
        }
    }
}

fn tls_1_2_ends_at_its_record_limit_and_tls_1_3_goes_on(backend: Backend) {
    let (certs, mut provider) = (Certs::default(), (*provider()).clone());
    provider.cipher_suites.iter_mut().for_each(|suite| *suite = short_lived(*suite));
    let script = Script::echo().on_open(|conn| {
        conn.send(pattern(1, MIB));
        conn.close();
    });
    let server = Side::server(backend, Some(&slow_tls(&certs, provider.into()).0), script);

    let outcome = connect(&server, &certs, VERSIONS[0]).read_to_end(&mut Vec::new());
    assert!(outcome.is_err(), "a stream that was cut looks complete: {outcome:?}");
    let reason = server.closed();
    assert_eq!(reason.kind(), CloseKind::Tls);
    assert!(reason.to_string().contains("as many records as its keys allow"), "{reason}");

    assert!(read_to_clean_end(&mut connect(&server, &certs, VERSIONS[1])) == pattern(1, MIB));
}

//! Which sessions resume, and which must not.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use handbell::Backend;
use rustls::HandshakeKind::{Full, Resumed};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};
use suite::{Certs, have};

use crate::names::{Pair, load, s_client};
use crate::support::*;

fn open(address: SocketAddr, config: &Arc<ClientConfig>) -> Stream {
    let session = ClientConnection::new(config.clone(), "localhost".try_into().unwrap());
    StreamOwned::new(session.unwrap(), suite::connect(address))
}

/// Makes a handshake, and reads far enough to have the tickets that follow it.
#[track_caller]
fn visit(server: &Side, config: &Arc<ClientConfig>) -> HandshakeKind {
    let mut stream = open(server.address, config);
    assert_echoes(&mut stream);
    stream.conn.handshake_kind().unwrap()
}

fn with_identity(mut config: Arc<ClientConfig>, (chain, key): &Pair) -> Arc<ClientConfig> {
    let chain = CertificateDer::pem_file_iter(chain).unwrap().map(Result::unwrap).collect();
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    let identity = CertifiedKey::from_der(chain, key, &provider()).unwrap();
    Arc::make_mut(&mut config).client_auth_cert_resolver =
        Arc::new(SingleCertAndKey::from(identity));
    config
}

/// rustls's own cache holds 256 sessions.
#[test]
fn a_session_resumes_on_another_loop_after_many_other_clients() {
    let (certs, tls) = localhost();
    let (one, another) = (Side::echo(&tls), Side::echo(&tls));
    for version in VERSIONS {
        let client = client_config(&certs, version);
        assert_eq!(visit(&one, &client), Full);
        for _ in 0..300 {
            assert_eq!(visit(&one, &client_config(&certs, version)), Full);
        }
        assert_eq!([visit(&another, &client), visit(&one, &client)], [Resumed; 2]);
    }
}

#[test]
fn a_reload_ends_sessions_only_if_a_certificate_has_changed() {
    for version in VERSIONS {
        let (certs, tls) = localhost();
        let (server, client) = (Side::echo(&tls), client_config(&certs, version));
        assert_eq!(visit(&server, &client), Full);
        tls.reload().unwrap();
        assert_eq!(visit(&server, &client), Resumed);
        certs.issue("localhost");
        tls.reload().unwrap();
        assert_eq!([visit(&server, &client), visit(&server, &client)], [Full, Resumed]);
    }
}

#[test]
fn a_ticket_does_not_stand_in_for_a_client_certificate() {
    let ((certs, tls), staff, guests) = (localhost(), Certs::default(), Certs::default());
    let requiring = |ca: &Certs| tls.clone().require_client_certificates(ca.ca()).unwrap();
    let for_staff = requiring(&staff);
    for version in VERSIONS {
        let guest = with_identity(client_config(&certs, version), &guests.issue("guest"));
        for (lax, client) in
            [(tls.clone(), client_config(&certs, version)), (requiring(&guests), guest)]
        {
            let (lax, strict) = (Side::echo(&lax), Side::echo(&for_staff));
            assert_eq!([visit(&lax, &client), visit(&lax, &client)], [Full, Resumed]);
            let mut stream = open(strict.address, &client);
            // In TLS 1.3 the client finishes before it learns of the refusal.
            let _ = stream.conn.complete_io(&mut stream.sock);
            drop(stream);
            let refused = strict.opened().unwrap_err().to_string();
            assert!(refused.contains("certificate"), "{refused}");
        }
    }
}

#[test]
fn a_reload_drops_a_removed_authority_and_its_tickets() {
    for version in VERSIONS {
        let ((certs, public), old, new) = (localhost(), Certs::default(), Certs::default());
        let tls = public.clone().require_client_certificates(old.ca()).unwrap();
        let [former, present] =
            [&old, &new].map(|ca| with_identity(client_config(&certs, version), &ca.issue("jo")));
        let server = Side::echo(&tls);
        assert_eq!(visit(&server, &former), Full);
        fs::write(old.ca(), "nothing").unwrap();
        assert!(tls.reload().unwrap_err().to_string().contains("ca.pem"));
        assert_eq!(visit(&server, &former), Resumed);

        fs::copy(new.ca(), old.ca()).unwrap();
        // A clone from before the authorities were added reloads them too.
        public.reload().unwrap();
        assert_eq!([visit(&server, &present), visit(&server, &present)], [Full, Resumed]);
        let server = Side::echo(&tls);
        let mut stream = open(server.address, &former);
        let _ = stream.conn.complete_io(&mut stream.sock);
        drop(stream);
        let refused = server.opened().unwrap_err().to_string();
        assert!(refused.contains("certificate"), "{refused}");
    }
}

#[test]
fn a_resumed_session_still_has_the_clients_certificate() {
    let ((certs, tls), staff) = (localhost(), Certs::default());
    let (tls, alice) = (tls.require_client_certificates(staff.ca()).unwrap(), staff.issue("alice"));
    for version in VERSIONS {
        let client = with_identity(client_config(&certs, version), &alice);
        for kind in [Full, Resumed] {
            let server = Side::echo(&tls);
            assert_eq!(visit(&server, &client), kind);
            assert_eq!(server.opened().unwrap().0.certificates, [der(&alice.0)]);
        }
    }
}

#[test]
fn a_client_whose_chain_is_too_long_for_a_ticket_can_return() {
    let ((certs, tls), staff) = (localhost(), Certs::default());
    let server = Side::echo(&tls.require_client_certificates(staff.ca()).unwrap());
    let alice = staff.issue("alice");
    let text = |path: &Path| fs::read_to_string(path).unwrap();
    fs::write(&alice.0, text(&alice.0) + &text(&certs.issue("filler").0).repeat(100)).unwrap();
    // In TLS 1.2, the session's id takes the ticket's place.
    for (version, second) in VERSIONS.into_iter().zip([Resumed, Full]) {
        let client = with_identity(client_config(&certs, version), &alice);
        assert_eq!([visit(&server, &client), visit(&server, &client)], [Full, second]);
    }
}

/// A rustls client would not offer a ticket under another name, and s_client does.
#[test]
fn s_client_resumes_only_under_the_same_name() {
    if !have(&["openssl"]) {
        return;
    }
    let certs = Certs::default();
    let tls = load(&[&certs.issue("a.test"), &certs.issue("b.test")]).unwrap();
    let hang_up = Script::on_message(|conn, _| {
        conn.close();
        Ok(())
    });
    let server = Side::server(Backend::Auto, Some(&tls), hang_up);
    let saved = certs.ca().with_file_name("session");
    for version in ["-tls1_2", "-tls1_3", "-tls1_2 -no_ticket"] {
        let run = |options: &str| {
            let options = format!("-ign_eof {version} {options}");
            let options: Vec<_> = options.split(' ').chain(saved.to_str()).collect();
            s_client(server.address, &options, "bye\n")
        };
        assert!(run("-servername b.test -sess_out").contains("\nNew, TLS"), "{version}");
        assert!(run("-servername b.test -sess_in").contains("\nReused, TLS"), "{version}");
        for other in ["-servername a.test -sess_in", "-noservername -sess_in"] {
            let printed = run(other);
            assert!(printed.contains("\nNew, TLS") && printed.contains("a.test"), "{printed}");
        }
    }
}

//! Whom each side believes, and how a server changes its certificate.

use std::process::Command;
use std::{env, fs};

use handbell::prelude::*;
use handbell::tls::{ClientTls, ServerTls};
use suite::Certs;

use crate::support::*;

#[test]
fn a_client_refuses_a_wrong_name_and_an_unknown_authority() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    for (tls, name, why) in [
        (trusting(&certs), "elsewhere", "not valid for name \"elsewhere\""),
        (trusting(&certs), "127.0.0.2", "not valid for name"),
        (trusting(&certs), "localhost:443", "is not a host name"),
        (trusting(&Certs::default()), "localhost", "invalid peer certificate"),
    ] {
        let refused = dial(server.address, &tls, name).unwrap_err();
        assert!(refused.kind() == CloseKind::Tls && refused.to_string().contains(why), "{refused}");
        assert!(!server.opened().unwrap_err().is_clean());
    }
}

/// Runs again in a child, since the environment is the whole process's.
#[test]
fn a_client_can_trust_the_systems_roots() {
    const SERVER: &str = "HANDBELL_TEST_SERVER";
    if let Ok(address) = env::var(SERVER) {
        let tls = ClientTls::from_system_roots();
        let dialled = tls.map(|tls| dial(address.parse().unwrap(), &tls, "localhost").is_ok());
        return println!("trusted: {:?}", dialled.map_err(|error| error.to_string()));
    }
    let ((certs, tls), other) = (localhost(), Certs::default());
    let server = Side::echo(&tls);
    for (roots, expected) in [
        (certs.ca(), "trusted: Ok(true)"),
        (other.ca(), "trusted: Ok(false)"),
        (other.ca().with_extension("missing"), "ca.missing"),
    ] {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "--nocapture", "trust::a_client_can_trust_the_systems_roots"]);
        child.env(SERVER, server.address.to_string()).env_remove("SSL_CERT_DIR");
        let printed = child.env("SSL_CERT_FILE", roots).output().unwrap().stdout;
        assert!(str::from_utf8(&printed).unwrap().contains(expected), "{}", printed.escape_ascii());
    }
}

#[test]
fn a_server_can_require_a_client_certificate() {
    let ((certs, tls), clients) = (localhost(), Certs::default());
    let tls = tls.alpn(&["a"]).require_client_certificates(clients.ca()).unwrap();
    let (known, stranger) = (clients.issue("alice"), certs.issue("mallory"));
    for (identity, admitted) in [(Some(&known), true), (Some(&stranger), false), (None, false)] {
        let server = Side::echo(&tls);
        let anonymous = trusting(&certs).alpn(&["a"]);
        let tls = identity.iter().fold(anonymous, |tls, (a, b)| tls.identity(a, b).unwrap());
        let tls = Some((&tls, "localhost"));
        let client = Side::client(Default::default(), server.address, tls, Script::echo(), |_| {});
        if admitted {
            let (session, _) = server.opened().unwrap();
            assert_eq!(
                (session.certificates, session.alpn),
                (vec![der(&known.0)], Some(b"a".into()))
            );
        } else {
            assert_eq!(server.opened().unwrap_err().kind(), CloseKind::Tls);
            assert_eq!(client.closed().kind(), CloseKind::Tls);
        }
    }
}

#[test]
fn a_reload_serves_new_clients_and_a_failed_one_changes_nothing() {
    let certs = Certs::default();
    let (chain, key) = certs.issue("localhost");
    let tls = ServerTls::from_pem_files(&chain, &key).unwrap();
    let server = Side::echo(&tls.clone().alpn(&["a"]));
    let shown = || dial(server.address, &trusting(&certs), "localhost").unwrap().certificates;
    let mut open = connect(&server, &certs, VERSIONS[1]);
    assert_echoes(&mut open);

    let first = der(&chain);
    certs.issue("localhost");
    assert_eq!(shown(), [first]);
    tls.reload().unwrap();
    assert_eq!(shown(), [der(&chain)]);
    assert_echoes(&mut open);

    fs::copy(certs.issue("other").1, &key).unwrap();
    assert!(tls.reload().unwrap_err().to_string().contains("does not match"));
    assert_eq!(shown(), [der(&chain)]);
}

//! TLS sessions in a restart.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;

use handbell::prelude::*;
use handbell::tls::ServerTls;
use handbell::{Acceptor, Backend};
use nix::sys::signal::Signal;
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, HandshakeKind, ServerConfig, SignatureAlgorithm};
use suite::{Certs, MIB, TlsStream, on_every_backend, pattern};

use crate::failures::TIMEOUT;
use crate::processes::{as_successor, outcome, spawn};
use crate::relay::{self, Kind, Relay, STEPS};
use crate::support::*;

on_every_backend!(a_session_of_any_suite_moves_with_all_that_is_under_way);

pub fn connect(address: SocketAddr, config: &Arc<ClientConfig>) -> Client<TlsStream> {
    Client::greeted(suite::connect_tls(address, config))
}

pub fn server_tls(certs: &Certs) -> ServerTls {
    let (chain, key) = certs.issue("localhost");
    ServerTls::from_pem_files(chain, key).unwrap()
}

pub fn with_tls(tls: ServerTls) -> impl Build + Clone {
    move |app: &Arc<App>| app.listening([Acceptor::new(ANY_PORT).tls(&tls)])
}

/// A client in the middle of everything: it is owed output and a key update, and has sent half a record.
struct Midway {
    client: Client<TlsStream>,
    rest_of_record: Vec<u8>,
}

impl Midway {
    fn new(server: &Generation, mut client: Client<TlsStream>) -> Self {
        server.run(&mut client, |_, conn| {
            conn.set_limits(Limits::new().pause_at_high_water(false));
            conn.set_send_buffer_size(16 << 10).unwrap();
            conn.send_owned(pattern(1, MIB));
        });
        let (TlsStream { conn, sock }, mut wire) = (client.stream.get_mut(), Vec::new());
        // TLS 1.2 has no key updates.
        let _ = conn.refresh_traffic_keys();
        conn.writer().write_all(b"cut\n").unwrap();
        conn.write_tls(&mut wire).unwrap();
        let rest_of_record = wire.split_off(wire.len() - 9);
        sock.write_all(&wire).unwrap();
        Self { client, rest_of_record }
    }

    /// Checks that `name` goes on from exactly there.
    fn finish(mut self, name: &str) -> Client<TlsStream> {
        self.client.stream.get_mut().sock.write_all(&self.rest_of_record).unwrap();
        self.client.assert_receives(&pattern(1, MIB));
        assert_eq!(self.client.reply_to("cut"), name);
        let _ = self.client.stream.get_mut().conn.refresh_traffic_keys();
        assert_eq!(self.client.server(), name);
        self.client
    }
}

fn a_session_of_any_suite_moves_with_all_that_is_under_way(backend: Backend) {
    let (site, certs) = (Site::new(backend), Certs::default());
    let build = with_tls(
        server_tls(&certs).alpn(&["bell"]).require_client_certificates(certs.ca()).unwrap(),
    );
    let mut current = site.start("first", build.clone());
    let suites = ALL_CIPHER_SUITES
        .iter()
        .filter(|it| it.usable_for_signature_algorithm(SignatureAlgorithm::ECDSA));
    let mut clients = Vec::from_iter(suites.map(|&suite| {
        let mut config = certs.client_config(&[suite]);
        config.alpn_protocols = vec!["bell".into()];
        connect(current.address(0), &config.into())
    }));
    let settled = |_: &mut Session, conn: &mut TcpConnection| {
        let tls = conn.tls().unwrap();
        assert_eq!((tls.alpn(), tls.server_name()), (Some(&b"bell"[..]), Some("localhost")));
        tls.peer_certificates().next().unwrap().to_vec()
    };
    let before: Vec<_> = clients.iter_mut().map(|client| current.run(client, settled)).collect();

    for name in ["second", "third"] {
        let midway: Vec<_> =
            clients.drain(..).map(|client| Midway::new(&current, client)).collect();
        let old = std::mem::replace(&mut current, site.start(name, build.clone()));
        assert_eq!(old.wait(), [CloseKind::Moved; 6]);
        clients.extend(midway.into_iter().map(|client| client.finish(name)));
    }
    assert_eq!(
        Vec::from_iter(clients.iter_mut().map(|client| current.run(client, settled))),
        before
    );
    current.server.shutdown(suite::PATIENCE);
    clients.into_iter().for_each(|client| assert_eq!(client.rest(), "goodbye\n"));
}

/// Each of the client's records must decrypt with the next sequence number, and none may follow the end.
/// So the test fails if both processes ever send under one number.
#[test]
fn no_sequence_number_is_used_twice_when_the_successor_is_killed_or_stopped_at_any_step() {
    as_successor(|path, _| {
        let pem = path.with_file_name("server.pem");
        Generation::start(
            suite::PLAIN_BACKEND,
            "new",
            path,
            with_tls(ServerTls::from_pem_files(&pem, &pem)?),
        )
    });
    let check = |step, signal| {
        let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
        let (build, (chain, key)) = (with_tls(server_tls(&certs)), certs.issue("localhost"));
        std::fs::write(
            site.file("server.pem"),
            [chain, key].map(|it| std::fs::read(it).unwrap()).concat(),
        )
        .unwrap();
        let old = site.start("old", move |app| build(app).restart(app.restart().timeout(TIMEOUT)));
        let midway = Midway::new(&old, connect(old.address(0), &certs.usual_client()));
        let relay = Relay::starting_with(step, &site, |path| spawn(&path, 0));
        relay.starting.signal(signal);

        if step == Kind::Done {
            // The successor has won, so the old server must send nothing, not even close_notify.
            let Relay { starting, old: link, .. } = relay;
            drop(link);
            assert_eq!(old.wait(), [CloseKind::Moved]);
            if signal == Signal::SIGKILL {
                let error = { midway.client }.stream.read_to_end(&mut Vec::new()).unwrap_err();
                return assert_ne!(error.kind(), io::ErrorKind::InvalidData, "{error}");
            }
            starting.signal(Signal::SIGCONT);
            return drop(midway.finish("new"));
        }
        if signal == Signal::SIGKILL {
            relay.old.shutdown(std::net::Shutdown::Both).unwrap();
        } else {
            assert_says(&relay::refusal(&relay.old), "did not answer in time");
        }
        let mut client = midway.finish("old");
        if signal == Signal::SIGSTOP {
            let _ = relay.pass_on();
            relay.new.shutdown(std::net::Shutdown::Both).unwrap();
            relay.starting.signal(Signal::SIGCONT);
            assert_says(&outcome(&relay.starting), "cannot take over");
        }
        old.run(&mut client, |_, conn| conn.close());
        assert_eq!(client.stream.read(&mut [0]).unwrap(), 0);
        assert_eq!(client.stream.get_mut().sock.read(&mut [0]).unwrap(), 0);
    };
    thread::scope(|scope| {
        for step in STEPS.into_iter().chain([Kind::Done]) {
            // A successor is this test again, which is found by the name of the thread.
            let named = thread::Builder::new().name(thread::current().name().unwrap().into());
            let both = move || [Signal::SIGKILL, Signal::SIGSTOP].map(|signal| check(step, signal));
            named.spawn_scoped(scope, both).unwrap();
        }
    });
}

#[test]
fn a_session_resumes_across_a_restart_unless_the_certificates_have_changed() {
    for suite in [
        ALL_CIPHER_SUITES[0],
        rustls::crypto::aws_lc_rs::cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    ] {
        let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
        let ((chain, key), config) =
            (certs.issue("localhost"), Arc::new(certs.client_config(&[suite])));
        let load = || ServerTls::from_pem_files(&chain, &key).unwrap();
        let start = |name, tls| {
            let server = site.start(name, with_tls(tls));
            let kind = connect(server.address(0), &config).stream.get_ref().conn.handshake_kind();
            (server, kind == Some(HandshakeKind::Resumed))
        };
        let (first, second) = (start("first", load()), start("second", load()));
        certs.issue("localhost");
        let renewed = start("renewed", load());
        let strict = start("strict", load().require_client_certificates(certs.ca()).unwrap());
        assert_eq!([first.1, second.1, renewed.1, strict.1], [false, true, false, false]);
    }
}

#[test]
fn a_session_stays_behind_if_the_successor_would_not_have_admitted_it() {
    let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
    let (tls, config) = (server_tls(&certs), certs.usual_client());
    let plain = site.start("plain", App::usual);
    let (address, client) = (plain.address(0), plain.client());
    let _secure = site.start("secure", with_tls(tls.clone()));
    assert_eq!(client.rest(), "goodbye\n");

    let anonymous = connect(address, &config);
    let _strict =
        site.start("strict", with_tls(tls.require_client_certificates(certs.ca()).unwrap()));
    assert_eq!(anonymous.rest(), "goodbye\n");

    let client = connect(address, &config);
    let _plain_again = site.start("again", App::usual);
    assert_eq!(client.rest(), "goodbye\n");
    assert_eq!(plain.client().server(), "again");
}

#[test]
fn a_session_moves_only_while_its_clients_authority_is_trusted() {
    let (site, certs, other) =
        (Site::new(suite::PLAIN_BACKEND), Certs::default(), Certs::default());
    let (tls, both) = (server_tls(&certs), tempfile::NamedTempFile::new().unwrap());
    let read = |certs: &Certs| std::fs::read_to_string(certs.ca()).unwrap();
    std::fs::write(&both, read(&other) + &read(&certs)).unwrap();
    let trusting =
        |ca: &std::path::Path| with_tls(tls.clone().require_client_certificates(ca).unwrap());

    let first = site.start("first", trusting(&certs.ca()));
    let mut client = connect(first.address(0), &certs.usual_client());
    let _wider = site.start("wider", trusting(both.path()));
    assert_eq!(client.server(), "wider");
    let _without = site.start("without", trusting(&other.ca()));
    assert_eq!(client.rest(), "goodbye\n");
}

#[test]
fn a_session_of_a_custom_configuration_stays_and_its_listener_moves() {
    let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
    let (chain, key) = certs.issue("localhost");
    let (chain, key) =
        (CertificateDer::from_pem_file(chain).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap());
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(vec![chain], key).unwrap();
    let build = with_tls(ServerTls::from_rustls_0_23(config.into()));
    let old = site.start("old", build.clone());
    let client = connect(old.address(0), &certs.usual_client());
    let _new = site.start("new", build);
    assert_eq!(client.rest(), "goodbye\n");
    assert_eq!(connect(old.address(0), &certs.usual_client()).server(), "new");
}

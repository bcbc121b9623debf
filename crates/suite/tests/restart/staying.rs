//! What cannot move stays with the old server, which shuts it down gracefully.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use handbell::prelude::*;
use handbell::tls::ServerTls;
use handbell::{Acceptor, Backend, WorkerPool};
use log::{Level, LevelFilter};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use suite::{Certs, MIB, PATIENCE, on_every_backend, pattern};

use crate::support::*;
use suite::child::{Journal, in_child};

on_every_backend!(a_tls_session_stays_and_its_listener_moves, replies_that_are_owed_are_finished);

fn tls_client(
    address: SocketAddr,
    certs: &Certs,
) -> Client<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certs.ca()).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
    Client::greeted(StreamOwned::new(session.unwrap(), suite::connect(address)))
}

fn with_tls(certs: &Certs) -> impl Build + Clone + use<> {
    let (chain, key) = certs.issue("localhost");
    let tls = ServerTls::from_pem_files(chain, key).unwrap();
    move |app: &Arc<App>| app.listening([Acceptor::new(ANY_PORT).tls(&tls)])
}

fn a_tls_session_stays_and_its_listener_moves(backend: Backend) {
    let (site, certs) = (Site::new(backend), Certs::default());
    let old = site.start("old", with_tls(&certs));
    let client = tls_client(old.address(0), &certs);
    let _new = site.start("new", with_tls(&certs));
    assert_eq!(client.rest(), "goodbye\n");
    assert_ne!(old.wait(), [CloseKind::Moved]);
    assert_eq!(tls_client(old.address(0), &certs).server(), "new");
}

#[test]
fn a_change_to_or_from_tls_leaves_the_connections_behind() {
    let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
    let plain = site.start("plain", App::usual);
    let client = plain.client();
    let secure = site.start("secure", with_tls(&certs));
    assert_eq!(client.rest(), "goodbye\n");
    plain.wait();
    let client = tls_client(plain.address(0), &certs);
    let _plain_again = site.start("again", App::usual);
    assert_eq!(client.rest(), "goodbye\n");
    assert_eq!(secure.client().server(), "again");
}

fn replies_that_are_owed_are_finished(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let [mut holding, mut working, mut downloading, mut closing] = [(); 4].map(|()| old.client());
    let hold = old.run(&mut holding, |_, conn| conn.hold());

    let (finish, finished) = mpsc::channel::<()>();
    let (report, reported) = mpsc::channel();
    let workers = WorkerPool::new(1, 1).unwrap();
    let _workers = old.run(&mut working, move |_, conn| {
        let job = move || finished.recv_timeout(PATIENCE).is_ok();
        workers.submit(conn.context(), job, move |done, _| _ = report.send(done.unwrap())).unwrap();
        workers
    });

    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&pattern(1, 2 * MIB)).unwrap();
    old.run(&mut downloading, |_, conn| {
        conn.set_send_buffer_size(64 << 10).unwrap();
        conn.send_file(file, 0..2 * MIB as u64);
    });
    old.run(&mut closing, |_, conn| {
        conn.set_send_buffer_size(64 << 10).unwrap();
        conn.send_owned(pattern(2, 2 * MIB));
        conn.close();
    });

    let new = site.start("new", App::usual);
    assert_eq!(holding.line(), "goodbye");
    hold.send("owed\n").unwrap();
    drop(hold);
    assert_eq!(holding.rest(), "owed\n");
    assert_eq!(working.rest(), "goodbye\n");
    finish.send(()).unwrap();
    assert_eq!(reported.recv_timeout(PATIENCE), Ok(true));
    downloading.assert_receives(&pattern(1, 2 * MIB));
    assert_eq!(downloading.rest(), "goodbye\n");
    closing.assert_receives(&pattern(2, 2 * MIB));
    assert_eq!(closing.rest(), "");
    assert!(!old.wait().contains(&CloseKind::Moved));
    assert_eq!(*new.app.opened.lock().unwrap(), []);
}

#[test]
fn the_log_says_how_many_moved_and_how_many_stayed() {
    in_child(|| {
        let (site, journal) =
            (Site::new(suite::PLAIN_BACKEND), Journal::install(LevelFilter::Info));
        let old = site.start("old", App::usual);
        let (mut moving, mut staying) = (old.clients(3), old.clients(2));
        staying.iter_mut().for_each(|client| old.run(client, |session, _| session.moves = false));
        let _new = site.start("new", App::usual);
        staying.into_iter().for_each(|client| assert_eq!(client.rest(), "goodbye\n"));
        assert_served_by("new", &mut moving);
        old.wait();
        let process = std::process::id();
        journal.assert_once(
            Level::Info,
            &format!("process {process} has taken over: 3 connections moved, and 2 stayed"),
        );
        journal.assert_once(Level::Info, "2 stayed because of a handler whose save gave None");
        journal.assert_once(
            Level::Info,
            &format!("took over from process {process}, with 3 connections"),
        );
        assert_eq!(journal.lines(Level::Warn), [""; 0]);
    });
}

/// It has the default `save`.
struct Echo;

impl Handler for Echo {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all());
        Ok(())
    }
}

struct PanicsInSave;

impl Handler for PanicsInSave {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        Echo.on_message(conn, &mut (), input)
    }

    fn save(&self) -> Option<Vec<u8>> {
        panic!("this panic is part of the test")
    }
}

#[test]
fn a_handler_that_has_not_opted_in_or_panics_in_save_stays() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let build =
        |app: &Arc<App>| app.usual().listen(ANY_PORT, |_| Echo).listen(ANY_PORT, |_| PanicsInSave);
    let old = site.start("old", build);
    let mut moving = old.client();
    let staying = [1, 2].map(|index| {
        let mut client = Client::new(suite::connect(old.address(index)), 0);
        client.send("ding\n");
        assert_eq!(client.line(), "ding");
        client
    });
    let _new = site.start("new", build);
    assert_eq!(staying.map(Client::rest), ["", ""]);
    assert_eq!(moving.server(), "new");
}

#[test]
fn what_stays_is_reset_at_the_shutdown_deadline() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let deadline = Duration::from_millis(50);
    let old = site
        .start("old", move |app| app.usual().restart(app.restart().shutdown_deadline(deadline)));
    let mut client = old.client();
    let _hold = old.run(&mut client, |_, conn| conn.hold());
    let _new = site.start("new", App::usual);
    assert_eq!(old.wait(), [CloseKind::Shutdown]);
    let error = client.stream.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
}

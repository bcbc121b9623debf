//! A connection that is busy goes on in the old server, and follows as soon as it can.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Backend, WorkerPool};
use suite::{Certs, PATIENCE, on_every_backend, wait_until};

use crate::relay::{Frame, Kind, Relay};
use crate::support::*;
use crate::tls::{connect, server_tls, with_tls};

on_every_backend!(
    a_later_reply_and_a_job_are_finished_first,
    a_pooler_loses_none_of_its_busy_tls_clients
);

fn begin(client: &mut Client<impl io::Read + io::Write>) -> String {
    client.send("begin\n");
    client.reply_to("begin")
}

fn commit(client: &mut Client<impl io::Read + io::Write>) -> String {
    client.send("commit\n");
    client.reply_to("commit")
}

fn a_later_reply_and_a_job_are_finished_first(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let [mut holding, mut working] = [(); 2].map(|()| old.client());
    let hold = old.run(&mut holding, |_, conn| conn.hold());
    let (finish, finished) = mpsc::channel::<()>();
    let workers = WorkerPool::new(1, 1).unwrap();
    let _workers = old.run(&mut working, move |_, conn| {
        let (id, job) = (conn.id(), move || finished.recv_timeout(PATIENCE).unwrap());
        workers
            .submit(conn.context(), job, move |_, cx| cx.connection(id).unwrap().send("done\n"))
            .unwrap();
        workers
    });

    let _new = site.start("new", App::usual);
    assert_eq!([holding.server(), working.server()], ["old"; 2]);
    hold.send("owed\n").unwrap();
    drop(hold);
    finish.send(()).unwrap();
    assert_eq!([holding.line(), working.line()], ["owed", "done"]);
    assert_eq!(old.wait(), [CloseKind::Moved; 2]);
    assert_eq!([holding.server(), working.server()], ["new"; 2]);
}

/// Each client begins its next transaction at once, and each transaction must stay with one server.
fn a_pooler_loses_none_of_its_busy_tls_clients(backend: Backend) {
    let (site, certs) = (Site::new(backend), Certs::default());
    let (build, config) = (with_tls(server_tls(&certs)), certs.usual_client());
    let mut current = site.start("first", build.clone());
    let (address, is_over) = (current.address(0), AtomicBool::new(false));
    let clients: Vec<_> = (0..16).map(|_| connect(address, &config)).collect();
    thread::scope(|scope| {
        for mut client in clients {
            let (is_over, start) = (&is_over, std::time::Instant::now());
            scope.spawn(move || {
                while !is_over.load(SeqCst) && start.elapsed() < PATIENCE {
                    let server = begin(&mut client);
                    thread::sleep(Duration::from_millis(2));
                    assert_eq!([client.server(), commit(&mut client)], [&*server; 2]);
                }
                assert_eq!(client.server(), "fourth");
            });
        }
        for name in ["second", "third", "fourth"] {
            let old = std::mem::replace(&mut current, site.start(name, build.clone()));
            assert_eq!(old.wait(), [CloseKind::Moved; 16]);
        }
        is_over.store(true, SeqCst);
    });
}

#[test]
fn one_that_stays_busy_is_closed_gracefully_before_the_deadline() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", |app| {
        app.usual().restart(app.restart().shutdown_deadline(Duration::from_secs(4)))
    });
    let mut client = old.client();
    begin(&mut client);
    let _new = site.start("new", App::usual);
    assert_eq!(client.rest(), "goodbye\n");
    assert_eq!(old.wait(), [CloseKind::Shutdown]);
    assert_eq!(old.app.left_behind.load(SeqCst), 1);
}

#[test]
fn a_second_deploy_waits_until_the_first_process_has_finished() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let first = site.start("first", App::usual);
    let (mut busy, mut idle) = (first.client(), first.client());
    begin(&mut busy);
    let _second = site.start("second", App::usual);
    thread::scope(|scope| {
        let third = scope.spawn(|| site.start("third", App::usual));
        thread::sleep(Duration::from_millis(100));
        assert_eq!([idle.server(), commit(&mut busy)], ["second", "first"]);
        let _third = third.join().unwrap();
        assert_eq!([idle.server(), busy.server()], ["third"; 2]);
    });
}

#[test]
fn a_batch_that_fails_stays_with_the_old_server() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let (mut busy, mut idle) = (old.client(), old.client());
    begin(&mut busy);
    let mut relay = Relay::until(Kind::Done, &site, App::usual);
    relay.pass_on().unwrap();

    busy.send("commit\n");
    relay.held = Frame::receive(&relay.old);
    relay.advance_to(Kind::Commit);
    let new = relay.cut().unwrap();
    assert_eq!(busy.reply_to("commit"), "old");
    assert_eq!(busy.rest(), "goodbye\n");
    assert_eq!(idle.server(), "new");
    assert_eq!(new.app.restored.load(SeqCst), 1);
}

#[test]
fn a_busy_subscriber_is_shut_down_since_it_would_miss_messages() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let build = |app: &Arc<App>| app.usual().restart(app.restart().topics(&app.topics));
    let old = site.start("old", build);
    let mut client = old.client();
    old.run(&mut client, |session, conn| conn.subscribe(&session.app.topics, "news"));
    begin(&mut client);
    let _new = site.start("new", build);
    assert_eq!(client.rest(), "goodbye\n");
}

#[test]
fn a_handshake_that_is_under_way_follows_and_is_opened_only_there() {
    let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
    let build = with_tls(server_tls(&certs));
    let old = site.start("old", build.clone());
    let mut stream = suite::connect_tls(old.address(0), &certs.usual_client());
    stream.conn.write_tls(&mut stream.sock).unwrap();
    wait_until("the server answers", || stream.sock.peek(&mut [0]).is_ok());

    let new = site.start("new", build);
    assert_eq!(Client::greeted(stream).server(), "new");
    assert_eq!(*old.app.opened.lock().unwrap(), []);
    assert_eq!(new.app.restored.load(SeqCst), 0);
}

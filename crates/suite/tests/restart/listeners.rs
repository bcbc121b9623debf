//! Listeners move with their backlog, and a successor may have more or fewer of them.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Acceptor, Backend};
use socket2::SockRef;
use suite::{PATIENCE, keepalive_limit, on_every_backend};

use crate::relay::{Kind, Relay};
use crate::support::*;

on_every_backend!(
    clients_that_connect_during_a_restart_wait_in_the_backlog,
    reuse_port_sockets_move_to_more_loops_and_to_fewer,
    a_listener_from_a_descriptor_moves,
    a_connection_keeps_its_keepalive_and_a_listener_that_has_none_gets_it,
);

fn clients_that_connect_during_a_restart_wait_in_the_backlog(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let relay = Relay::until(Kind::Ready, &site, App::usual);
    let waiting: Vec<_> = (0..10).map(|_| suite::connect(old.address(0))).collect();
    let new = relay.finish();
    assert_eq!(new.address(0), old.address(0));
    waiting.into_iter().for_each(|stream| assert_eq!(Client::greeted(stream).server(), "new"));
    assert_eq!(old.wait(), []);
}

/// Under epoll a new client wakes only one loop, which may be an old one that is about to let go.
#[test]
fn a_client_that_connects_right_after_a_take_over_is_served() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let mut old = site.start("old", App::usual);
    for _ in 0..50 {
        let new = site.start("new", App::usual);
        new.client();
        old.wait();
        old = new;
    }
}

fn a_connection_keeps_its_keepalive_and_a_listener_that_has_none_gets_it(backend: Backend) {
    let (site, listener) = (Site::new(backend), TcpListener::bind(ANY_PORT).unwrap());
    let (address, copy) = (listener.local_addr().unwrap(), listener.try_clone().unwrap());
    let old = site.start("old", move |app| app.listening([Acceptor::from_fd(copy)]));
    let (mut moved, mut own) = (old.client(), old.client());
    old.run(&mut moved, |_, conn| conn.set_keepalive(None).unwrap());
    old.run(&mut own, |_, conn| conn.set_keepalive(Duration::from_secs(1000)).unwrap());
    SockRef::from(&listener).set_keepalive(false).unwrap();

    let new = site.start("new", move |app| app.listening([address]));
    let limit = |client: &mut Client| {
        new.run(client, |_, conn| keepalive_limit(conn.socket().unwrap())).map(|it| it.as_secs())
    };
    let limits = [&mut moved, &mut own, &mut new.client()].map(limit);
    assert_eq!(limits, [None, Some(9000), Some(240)]);
}

fn reuse_port_sockets_move_to_more_loops_and_to_fewer(backend: Backend) {
    suite::needs!(ReusePort);
    let on = |threads| {
        move |app: &Arc<App>| {
            app.listening([Acceptor::new(ANY_PORT).reuse_port(true)]).threads(threads)
        }
    };
    for (before, after) in [(1, 3), (3, 1)] {
        let site = Site::new(backend);
        let old = site.start("old", on(before));
        let mut clients = old.clients(4);
        let relay = Relay::until(Kind::Ready, &site, on(after));
        let waiting: Vec<_> = (0..20).map(|_| suite::connect(old.address(0))).collect();
        let new = relay.finish();
        old.wait();
        clients.extend(waiting.into_iter().map(Client::greeted));
        assert_served_by("new", &mut clients);

        // The kernel chooses by a hash, so this goes on until each loop has had a client.
        let mut loops = Vec::new();
        suite::wait_until("each loop accepts", || {
            let found = new.run(&mut new.client(), |_, conn| conn.context().handle());
            if !loops.contains(&found) {
                loops.push(found);
            }
            loops.len() == after
        });
    }
}

fn a_listener_from_a_descriptor_moves(backend: Backend) {
    let (site, listener) = (Site::new(backend), TcpListener::bind(ANY_PORT).unwrap());
    let inheriting = || {
        let copy = listener.try_clone().unwrap();
        move |app: &Arc<App>| app.listening([Acceptor::from_fd(copy)])
    };
    let old = site.start("old", inheriting());
    let mut clients = old.clients(2);
    let new = site.start("new", inheriting());
    old.wait();
    new.assert_goes_on(&mut clients);

    let address = new.address(0);
    let by_address = site.start("third", move |app| app.listening([address]));
    new.wait();
    by_address.assert_goes_on(&mut clients);
}

#[test]
fn an_added_listener_is_bound_and_one_that_is_lacking_is_closed() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (lacking, added) = (site.file("lacking.sock"), site.file("added.sock"));
    let endpoint = unix(&lacking);
    let old = site.start("old", move |app| app.listening([&*endpoint, ANY_PORT]));
    let (mut kept, left) = (Client::connect(old.address(1)), Client::connect_unix(&lacking));
    let endpoint = unix(&added);
    let new = site.start("new", move |app| app.listening([ANY_PORT, &*endpoint]));
    assert_eq!(left.rest(), "goodbye\n");
    old.wait();
    assert_eq!(new.address(0), old.address(1));
    assert_eq!(kept.server(), "new");
    assert_eq!(Client::connect_unix(&added).server(), "new");
    assert!(!lacking.exists());
}

#[test]
fn a_tcp_listener_that_is_lacking_refuses_clients() {
    suite::needs!(LoopbackAddresses);
    // No other test binds this address, so none can be given the port once it is free.
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", |app| app.listening([ANY_PORT, "127.0.0.7:0"]));
    let _new = site.start("new", App::usual);
    old.wait();
    // A child that another test is starting has a copy of each descriptor until its `exec`.
    suite::wait_until("the port is closed", || {
        TcpStream::connect(old.address(1))
            .is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
    });
}

#[test]
fn several_listeners_on_port_0_keep_their_ports_and_their_connections() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let build = |app: &Arc<App>| {
        let second = Arc::new(App::named("second"));
        app.usual().listen(ANY_PORT, move |_| second.session())
    };
    let old = site.start("old", |app| app.listening([ANY_PORT; 2]));
    let mut clients = [0, 1].map(|index| Client::connect(old.address(index)));
    let new = site.start("new", build);
    assert_eq!(new.server.local_addrs(), old.server.local_addrs());
    assert_eq!(clients.each_mut().map(Client::server), ["new", "second"]);
}

#[test]
fn socket_files_are_removed_by_their_last_owner_only() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let path = site.file("server.sock");
    let endpoint = unix(&path);
    let build = move |app: &Arc<App>| app.listening([&*endpoint]);
    let old = site.start("old", build.clone());
    let mut client = Client::connect_unix(&path);

    let (also, added) = (build.clone(), site.file("added.sock"));
    let endpoint = unix(&added);
    let failing = site.try_start("failing", move |app| {
        *app.on_restore.lock().unwrap() = Some(|| Err(io::Error::other("no")));
        let shared = app.clone();
        also(app).listen(&*endpoint, move |_| shared.session())
    });
    assert_says(&failure(failing), "cannot restore");
    assert!(path.exists() && site.path().exists() && !added.exists());

    let new = site.start_again("new", build);
    old.wait();
    drop(old);
    assert_eq!(client.server(), "new");
    assert_eq!(Client::connect_unix(&path).server(), "new");
    assert!(site.path().exists());

    drop(client);
    new.server.shutdown(PATIENCE);
    new.wait();
    assert!(!path.exists() && !site.path().exists());
}

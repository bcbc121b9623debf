//! What moves with a connection, and how the server's other features treat one that has moved.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use handbell::peers::{Rate, Throttle};
use handbell::prelude::*;
use handbell::{Backend, WhenFull};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use suite::{MIB, on_every_backend, pattern, wait_until};

use crate::support::*;

on_every_backend!(
    handlers_and_state_move_through_restart_after_restart,
    unread_input_moves,
    unsent_output_moves_whether_copied_owned_shared_or_lent,
    a_half_closed_peer_moves_and_its_end_is_delivered_again,
    a_pause_ends_and_the_input_behind_it_is_delivered,
    the_old_server_lets_go_of_a_socket_while_it_still_runs,
    a_download_moves_with_its_file_and_so_does_a_connection_that_is_closing,
);

fn handlers_and_state_move_through_restart_after_restart(backend: Backend) {
    let site = Site::new(backend);
    let mut old = site.start("first", App::usual);
    let mut clients = old.clients(5);
    let traffic = Traffic::start(old.client());
    assert_eq!(old.app.restored.load(SeqCst), 0);
    for (name, threads) in [("second", 3), ("third", 0), ("fourth", 1)] {
        let new = site.start(name, move |app| app.usual().threads(threads));
        assert_eq!(old.wait(), vec![CloseKind::Moved; clients.len() + 1]);
        assert_eq!(old.app.closings.load(SeqCst), 0);
        assert_served_by(name, &mut clients);
        wait_until("all are restored", || new.app.restored.load(SeqCst) == clients.len() + 1);
        clients.push(new.client());
        old = new;
    }
    assert_eq!(traffic.stop().server(), "fourth");
    assert_eq!(*old.app.state.lock().unwrap(), "first;second;third;");
}

fn unread_input_moves(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    old.run_before("half a ", &mut client, |_, _| ());
    let _new = site.start("new", App::usual);
    client.send("line\n");
    assert_eq!(client.reply_to("half a line"), "new");
}

fn unsent_output_moves_whether_copied_owned_shared_or_lent(backend: Backend) {
    let site = Site::new(backend);
    let build = |app: &Arc<App>| app.usual().limits(Limits::new().pause_at_high_water(false));
    let old = site.start("old", build);
    let (shared, long_line) = (Payload::from(pattern(3, MIB)), "lent".repeat(2000));
    let mut clients = old.clients(2);
    for client in &mut clients {
        let shared = shared.clone();
        old.run(client, move |_, conn| {
            conn.set_send_buffer_size(64 << 10).unwrap();
            conn.send(pattern(1, MIB));
            conn.send_owned(pattern(2, MIB));
            conn.send_shared(&shared);
        });
        client.send(&format!("{long_line}\n"));
        assert!(old.run(client, |_, conn| conn.queued_bytes()) > 2 * MIB as u64);
    }
    let new = site.start("new", build);
    assert_eq!(old.wait(), [CloseKind::Moved; 2]);
    for client in &mut clients {
        (1..=3).for_each(|seed| client.assert_receives(&pattern(seed, MIB)));
        assert_eq!(client.reply_to(&long_line), "old");
        assert_eq!(client.server(), "new");
        // The old server has dropped its copy of the output, and must not have asked for a reset.
        let linger = new.run(client, |_, conn| SockRef::from(&conn.socket().unwrap()).linger());
        assert_eq!(linger.unwrap(), None);
    }
}

fn a_half_closed_peer_moves_and_its_end_is_delivered_again(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    old.run(&mut client, |session, _| session.outlives_eof = true);
    client.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.line(), "old saw the end");
    let _new = site.start("new", App::usual);
    assert_eq!(client.rest(), "new saw the end\n");
    assert_eq!(old.wait(), [CloseKind::Moved]);
}

fn a_pause_ends_and_the_input_behind_it_is_delivered(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    old.run_before("in the buffer\n", &mut client, |_, conn| conn.pause_read());
    client.send("in the kernel\n");
    client.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    let _new = site.start("new", App::usual);
    assert_eq!(client.rest(), "new 2 in the buffer\nnew 3 in the kernel\nnew saw the end\n");
}

fn the_old_server_lets_go_of_a_socket_while_it_still_runs(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", |app| app.usual().threads(0));
    let (mut moving, mut staying) = (old.client(), old.client());
    let hold = old.run(&mut staying, |session, conn| {
        session.moves = false;
        conn.hold()
    });
    let new = site.start("new", App::usual);
    assert_eq!(staying.line(), "goodbye");
    (0..20).for_each(|_| assert_eq!(moving.server(), "new"));
    assert_eq!(new.client().server(), "new");

    // A reset reaches the peer only when the last descriptor of the socket is closed.
    new.run(&mut moving, |_, conn| conn.abort());
    let error = io::Read::read(&mut moving.stream, &mut [0]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    assert!(!old.app.stopped.load(SeqCst));
    drop(hold);
}

fn a_download_moves_with_its_file_and_so_does_a_connection_that_is_closing(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let [mut downloading, mut closing] = [(); 2].map(|()| old.client());
    let mut file = tempfile::tempfile().unwrap();
    io::Write::write_all(&mut file, &pattern(1, 2 * MIB)).unwrap();
    old.run(&mut downloading, |_, conn| {
        conn.set_send_buffer_size(64 << 10).unwrap();
        conn.send_file(file, 0..2 * MIB as u64);
        conn.send("behind the file\n");
    });
    old.run(&mut closing, |_, conn| {
        conn.set_send_buffer_size(64 << 10).unwrap();
        conn.send_owned(pattern(2, 2 * MIB));
        conn.close();
    });

    let _new = site.start("new", App::usual);
    assert_eq!(old.wait(), [CloseKind::Moved; 2]);
    downloading.assert_receives(&pattern(1, 2 * MIB));
    assert_eq!(downloading.line(), "behind the file");
    assert_eq!(downloading.server(), "new");
    closing.assert_receives(&pattern(2, 2 * MIB));
    assert_eq!(closing.rest(), "");
}

#[test]
fn timers_and_throttles_move() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let (mut timed, mut throttled) = (old.client(), old.client());
    old.run(&mut throttled, |_, conn| {
        conn.throttle_writes(Throttle::new(Rate::per_second(1).burst(100)))
    });
    // The successor is ready, so that the timer cannot fire in the old server.
    let relay = crate::relay::Relay::until(crate::relay::Kind::Accept, &site, App::usual);
    old.run(&mut timed, |_, conn| {
        conn.set_timer(TimerKey(7), Duration::from_secs(2));
        conn.set_timer(TimerKey(8), Duration::from_secs(3600));
    });
    let new = relay.finish();
    assert_eq!(timed.line(), "new timer 7");
    assert_eq!(timed.server(), "new");
    new.run(&mut throttled, |_, conn| conn.send([0; 1000]));
    assert!(new.run(&mut throttled, |_, conn| conn.queued_bytes()) > 800);
}

#[test]
fn a_protocols_deadline_moves() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut silent = old.client();
    let relay = crate::relay::Relay::until(crate::relay::Kind::Accept, &site, App::usual);
    old.run(&mut silent, |_, conn| conn.protocol().set_deadline(Duration::from_secs(2)));
    let _new = relay.finish();
    assert_eq!(old.wait(), [CloseKind::Moved]);
    assert_eq!(silent.rest(), "");
}

#[test]
fn a_payload_that_many_have_queued_is_still_shared_afterwards() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let build = |app: &Arc<App>| app.usual().buffer_budget(16 * MIB);
    let old = site.start("old", build);
    let (mut clients, payload) = (old.clients(30), Payload::from(pattern(1, 4 * MIB)));
    for client in &mut clients {
        let payload = payload.clone();
        old.run(client, move |_, conn| {
            conn.set_send_buffer_size(16 << 10).unwrap();
            conn.send_shared(&payload);
        });
    }
    let new = site.start("new", build);
    assert_eq!(old.wait(), [CloseKind::Moved; 30]);
    // Each small send buffer waits for delayed acknowledgements, so the clients read side by side.
    std::thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| client.assert_receives(&payload));
        }
    });
    new.assert_goes_on(&mut clients);
}

#[test]
fn more_connections_move_than_one_message_or_one_batch_can_carry() {
    suite::child::in_child(|| {
        if !suite::child::limit_descriptors(4096) {
            return;
        }
        let site = Site::new(suite::PLAIN_BACKEND);
        let old = site.start("old", |app| app.usual().threads(0));
        let mut clients = old.clients(1100);
        // Each has a count of its own, so that a handler on the wrong socket shows.
        for (lines, client) in (0..).zip(&mut clients) {
            old.run(client, move |session, _| session.lines = lines);
            client.lines = lines;
        }
        let _new = site.start("new", App::usual);
        assert_served_by("new", &mut clients);
        assert_eq!(old.wait(), [CloseKind::Moved; 1100]);
    });
}

#[test]
fn connections_move_from_each_back_end_to_another() {
    let mut site = Site::new(suite::PLAIN_BACKEND);
    let mut old = site.start("first", App::usual);
    let mut clients = old.clients(3);
    for (name, backend) in [
        ("select", Backend::Select),
        ("uring", Backend::Uring),
        ("poll", Backend::Poll),
        ("epoll", Backend::Epoll),
        ("kqueue", Backend::Kqueue),
    ] {
        if suite::allows(backend) {
            site.backend = backend;
            let new = site.start(name, App::usual);
            old.wait();
            new.assert_goes_on(&mut clients);
            old = new;
        }
    }
}

#[test]
fn a_connection_keeps_its_own_limits_and_otherwise_gets_the_successors() {
    let own = Limits::new()
        .high_water(1001)
        .pause_at_high_water(false)
        .max_output(usize::MAX)
        .max_input(1003)
        .idle_timeout(Duration::new(1004, 5))
        .write_stall_timeout(Duration::MAX)
        .linger_timeout(Duration::from_secs(1006))
        .hold_timeout(Duration::from_secs(1007));
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", |app| app.usual().limits(Limits::new().max_input(111)));
    let (mut special, mut usual, limits) = (old.client(), old.client(), own.clone());
    old.run(&mut special, |_, conn| conn.set_limits(limits));
    let new = site.start("new", |app| app.usual().limits(Limits::new().max_input(222)));
    assert_eq!(new.run(&mut special, |_, conn| conn.limits()), own);
    assert_eq!(new.run(&mut usual, |_, conn| conn.limits()), Limits::new().max_input(222));
}

#[test]
fn peer_addresses_move() {
    suite::needs!(LinuxSockets);
    let site = Site::new(suite::PLAIN_BACKEND);
    let (path, peer_path) = (site.file("server.sock"), site.file("peer.sock"));
    let endpoints = [ANY_PORT.to_owned(), unix(&path)];
    let build = move |app: &Arc<App>| app.listening(endpoints.iter().map(String::as_str));
    let old = site.start("old", build.clone());
    let bound_to = |name: &std::path::Path| {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        socket.bind(&SockAddr::unix(name).unwrap()).unwrap();
        socket.connect(&SockAddr::unix(&path).unwrap()).unwrap();
        Client::greeted(patient(UnixStream::from(socket)))
    };
    let abstract_name = format!("\0{}", peer_path.display());
    let mut tcp = old.client();
    let mut local =
        [Client::connect_unix(&path), bound_to(&peer_path), bound_to(abstract_name.as_ref())];
    let peer = |_: &mut Session, conn: &mut TcpConnection| conn.peer_addr().clone();
    let before = local.each_mut().map(|client| old.run(client, peer));
    assert_eq!(before[1].as_path(), Some(&*peer_path));

    let new = site.start("new", build);
    assert_eq!(local.each_mut().map(|client| new.run(client, peer)), before);
    assert_eq!(new.run(&mut tcp, peer).as_inet(), tcp.stream.get_ref().local_addr().ok());
}

#[test]
fn a_connection_moves_after_a_hand_over_and_after_a_move_to_a_foreign_loop() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (foreign, ()) = EventLoop::builder().spawn("foreign", |_| Ok(())).unwrap();
    let old = site.start("old", App::usual);
    let (mut clients, target) = (old.clients(2), foreign.handle());
    old.run(&mut clients[0], |session, conn| conn.hand_over(session.app.session()));
    old.run(&mut clients[1], move |session, conn| {
        let next = session.app.session();
        conn.move_to(&target, |_| next).unwrap();
    });
    // The restart begins at once, so it may meet either connection on its way.
    let new = site.start("new", App::usual);
    for client in &mut clients {
        assert_eq!(client.line(), "hello");
        client.lines = 0;
        assert_eq!(client.server(), "new");
    }
    old.wait();

    // Only the handler that was restored is told so.
    assert!(new.run(&mut clients[0], |_, conn| conn.is_restored()));
    new.run(&mut clients[0], |session, conn| conn.hand_over(session.app.session()));
    assert_eq!(clients[0].line(), "hello");
}

#[test]
fn the_successors_deadlines_apply_to_a_restored_connection() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let (idle, mut stalled) = (old.client(), old.client());
    old.run(&mut stalled, |_, conn| conn.send_owned(vec![0; 16 * MIB]));
    let limits = Limits::new().write_stall_timeout(Duration::from_millis(50));
    let new = site.start("new", move |app| app.usual().limits(limits));
    wait_until("the reader is cut off", || !new.app.closes.lock().unwrap().is_empty());
    assert_eq!(*new.app.closes.lock().unwrap(), [CloseKind::WriteStalled]);
    old.wait();

    let limits = Limits::new().idle_timeout(Duration::from_millis(50));
    let third = site.start("third", move |app| app.usual().limits(limits));
    assert_eq!(idle.rest(), "");
    wait_until("it is closed as idle", || *third.app.closes.lock().unwrap() == [CloseKind::Idle]);
}

#[test]
fn restored_output_counts_in_the_successors_budget() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let (mut small, mut large) = (old.client(), old.client());
    old.run(&mut large, |_, conn| conn.send_owned(vec![0; 16 * MIB]));
    let new = site.start("new", |app| app.usual().buffer_budget(MIB));
    wait_until("the budget is enforced", || !new.app.closes.lock().unwrap().is_empty());
    assert_eq!(*new.app.closes.lock().unwrap(), [CloseKind::BufferBudget]);
    assert_eq!(small.server(), "new");
}

#[test]
fn restored_connections_pass_the_connection_limit_and_count_against_it() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut clients = old.clients(3);
    let new =
        site.start("new", |app| app.usual().max_connections(2, WhenFull::Refuse("full".into())));
    assert_served_by("new", &mut clients);
    assert_eq!(Client::new(suite::connect(new.address(0)), 0).rest(), "full");
}

#[test]
fn the_successors_shutdown_ends_restored_connections() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let client = old.client();
    let new = site.start("new", App::usual);
    new.server.shutdown(suite::PATIENCE);
    assert_eq!(client.rest(), "goodbye\n");
    assert_eq!(new.wait().len(), 1);
}

//! Names with several addresses, a slow answer or none, and a socket that meets itself.

use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::{Backend, Connector, TcpClient};
use socket2::{Domain, Socket, Type};
use suite::wait_until;

use crate::injected::{preload, variable};
use suite::child::*;
use suite::rig::*;

suite::on_every_backend!(
    an_address_that_drops_syns_does_not_hold_up_the_next,
    a_slow_first_address_still_wins,
    a_race_that_is_lost_or_abandoned_leaves_nothing,
    look_ups_of_one_name_are_shared_and_hold_up_no_other,
    a_socket_that_meets_itself_is_a_failed_attempt_and_is_retried
);

/// Reports whom it reached, or why it closed.
fn reporter(sender: &mpsc::Sender<String>) -> impl Handler + use<> {
    let sender = sender.clone();
    Script::new(move |on, conn| {
        let _ = match on {
            On::Open => sender.send(conn.peer_addr().to_string()),
            On::Close(reason) => sender.send(reason.to_string()),
            _ => Ok(()),
        };
        Ok(())
    })
}

/// A listener on 127.0.0.`host` that drops SYNs, until the client that fills its backlog is accepted.
fn dropping_syns(host: u8, port: u16) -> (Socket, SocketAddr) {
    let full = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    full.bind(&SocketAddr::from(([127, 0, 0, host], port)).into()).unwrap();
    full.listen(0).unwrap();
    let address = full.local_addr().unwrap().as_socket().unwrap();
    drop(suite::connect(address));
    (full, address)
}

/// Takes ports on 127.0.0.1 until one is free on the other two addresses as well. There, the connections of
/// earlier tests keep their ports for a minute.
fn free_on_all<T>(take_port: impl FnMut() -> (T, u16)) -> (T, u16) {
    let is_free = |host, port| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, host], port)).into()).is_ok()
    };
    let mut ports = std::iter::repeat_with(take_port).take(100);
    ports.find(|&(_, port)| is_free(2, port) && is_free(3, port)).expect("no port is free")
}

/// A port that is ours on 127.0.0.1, and refuses connections.
fn refusing() -> (Socket, u16) {
    free_on_all(|| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let port = socket.local_addr().unwrap().as_socket().unwrap().port();
        (socket, port)
    })
}

/// The addresses of `three.test` end in 3, 2 and 1. With this timeout, none is ever given up.
fn three(port: u16) -> Connector {
    Connector::new(("three.test", port)).timeout(Duration::MAX)
}

fn an_address_that_drops_syns_does_not_hold_up_the_next(backend: Backend) {
    in_prepared_child(preload("INJECT_NAMES"), || {
        let (server, port) = free_on_all(|| {
            let server = Setup::plain(backend).serve(echo);
            let port = server.address.port();
            (server, port)
        });
        let (_full, thread) = (dropping_syns(2, port), loop_thread(backend));
        let (before, start, (sender, reports)) =
            (usage().descriptors, Instant::now(), mpsc::channel());
        ask(&thread.handle(), move |cx| cx.connect(three(port), reporter(&sender)));
        assert_eq!(next(&reports), server.address.to_string());
        assert!(start.elapsed() >= Duration::from_millis(250), "the second had no head start");
        wait_until("only the winner's two ends are open", || usage().descriptors == before + 2);
    });
}

fn a_slow_first_address_still_wins(backend: Backend) {
    in_prepared_child(preload("INJECT_NAMES"), || {
        let (_last, port) = refusing();
        let ((first, address), _second) = (dropping_syns(3, port), dropping_syns(2, port));
        let (thread, (sender, reports)) = (loop_thread(backend), mpsc::channel());
        let id = ask(&thread.handle(), move |cx| cx.connect(three(port), reporter(&sender)));
        wait_until("the last address has been tried", || {
            let peer = ask(&thread.handle(), move |cx| cx.connection(id)?.peer_addr().as_inet());
            peer == Some(([127, 0, 0, 1], port).into())
        });
        // The kernel sends the SYN again after a second.
        first.accept().unwrap();
        assert_eq!(next(&reports), address.to_string());
    });
}

fn a_race_that_is_lost_or_abandoned_leaves_nothing(backend: Backend) {
    in_prepared_child(preload("INJECT_NAMES"), || {
        let (_last, port) = refusing();
        let (thread, (sender, reports)) = (loop_thread(backend), mpsc::channel());
        let dial = |connector: Connector| {
            let sender = sender.clone();
            ask(&thread.handle(), move |cx| cx.connect(connector, reporter(&sender)))
        };
        dial(three(port));
        assert!(next(&reports).contains("Connection refused"));

        let _full = [3, 2].map(|host| dropping_syns(host, port));
        let before = usage().descriptors;
        for name in ["three.test", "silent.test"] {
            dial(Connector::new((name, port)).timeout(4 * A_WHILE));
            assert_eq!(next(&reports), format!("cannot connect to {name}:{port}: timed out"));
            assert_eq!(usage().descriptors, before);
        }
        let id = dial(three(port));
        wait_until("two attempts overlap", || usage().descriptors == before + 2);
        ask(&thread.handle(), move |cx| cx.connection(id).unwrap().abort());
        wait_until("both have ended", || usage().descriptors == before);
        assert_sleeps(&thread.handle());
    });
}

fn look_ups_of_one_name_are_shared_and_hold_up_no_other(backend: Backend) {
    in_prepared_child(preload("INJECT_NAMES"), || {
        let servers = [(); 2].map(|()| Setup::plain(backend).serve(echo));
        let (sender, reports) = mpsc::channel();
        let dial = |thread: &handbell::EventLoopThread, name: String, to: SocketAddr| {
            let connector = Connector::new((&*name, to.port())).timeout(Duration::MAX);
            let sender = sender.clone();
            ask(&thread.handle(), move |cx| cx.connect(connector, reporter(&sender)));
        };
        // The loop that asks first is gone by the time of the answer.
        dial(&loop_thread(backend), "slow.test".into(), servers[0].address);
        next(&reports);
        for server in servers.iter().cycle().take(100) {
            dial(&server.thread, "slow.test".into(), server.address);
        }
        for other in 0..10 {
            dial(
                &servers[other % 2].thread,
                format!("n{other}.slow.test"),
                servers[other % 2].address,
            );
        }
        wait_until("each name is being looked up", || variable(c"slow_lookups").load(SeqCst) == 11);
        variable(c"slow_lookups_may_end").store(1, SeqCst);
        let reached: Vec<_> = (0..110).map(|_| next(&reports)).collect();
        for server in &servers {
            assert_eq!(reached.iter().filter(|it| **it == server.address.to_string()).count(), 55);
        }
        assert_eq!(variable(c"slow_lookups").load(SeqCst), 11);

        // No answer is kept.
        dial(&servers[0].thread, "slow.test".into(), servers[0].address);
        next(&reports);
        assert_eq!(variable(c"slow_lookups").load(SeqCst), 12);
    });
}

fn a_socket_that_meets_itself_is_a_failed_attempt_and_is_retried(backend: Backend) {
    in_prepared_child(preload("INJECT_SELF"), || {
        // No other test uses this address, so the port stays free.
        let address = TcpListener::bind(format!("127.0.9.{}:0", backend as u8 + 1))
            .unwrap()
            .local_addr()
            .unwrap();
        let (mut event_loop, (sender, reports)) = (event_loop(backend), mpsc::channel());
        let builder = TcpClient::builder(address).reconnect(MILLISECOND, MILLISECOND);
        let _client = builder.start(event_loop.context(), move || reporter(&sender));
        let mut report = || {
            let mut text = None;
            run_until(&mut event_loop, || {
                text = reports.try_recv().ok();
                text.is_some()
            });
            text.unwrap()
        };
        assert_eq!(report(), format!("cannot connect to {address}: the socket reached itself"));
        assert_eq!(variable(c"injected_faults").load(SeqCst), 1);
        let _listener = TcpListener::bind(address).unwrap();
        assert_eq!(report(), address.to_string());
    });
}

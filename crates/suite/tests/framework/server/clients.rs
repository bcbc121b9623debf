//! Dialling, and clients that come back.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::{Backend, Connector, Endpoint, Stats, TcpClient};
use socket2::{Domain, Socket, Type};
use suite::{MIB, pattern};

use suite::rig::*;

on_every_setup!(
    what_is_sent_while_dialling_arrives_and_bulk_does_not_deadlock,
    a_close_while_dialling_still_flushes,
    each_reconnect_makes_a_new_handler,
    a_dropped_client_makes_no_late_callback_and_no_redial,
);
suite::on_every_backend!(
    a_name_is_looked_up,
    a_full_unix_backlog_is_waited_for,
    a_panic_in_the_factory_fails_one_attempt,
    what_is_dialled_as_the_loop_ends_gets_on_close,
    a_failed_connect_ends_in_on_close_alone,
    a_server_that_closes_at_once_is_not_hammered
);

type Log = Rc<RefCell<Vec<String>>>;

/// Logs the callbacks that say how a connection's life went.
fn logger(log: &Log) -> impl Handler + use<> {
    let log = log.clone();
    Script::new(move |on, conn| {
        match on {
            On::Open => log.borrow_mut().push("open".into()),
            On::Message(input) => {
                log.borrow_mut().push(String::from_utf8_lossy(input.take_all()).into())
            }
            On::Close(reason) => log.borrow_mut().push(format!("{:?}: {reason}", reason.kind())),
            other => echo(other, conn)?,
        }
        Ok(())
    })
}

/// A port that is ours, and on which nothing listens.
fn bound() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// A listener whose backlog is full, so that it leaves a connect unanswered.
fn unanswering() -> (impl Sized, SocketAddr) {
    let (socket, address) = bound();
    socket.listen(0).unwrap();
    ((suite::connect(address), socket), address)
}

fn what_is_sent_while_dialling_arrives_and_bulk_does_not_deadlock(setup: Setup) {
    let (server, mut event_loop) = (setup.serve(echo), event_loop(setup.0));
    let (received, reason) = (Rc::new(RefCell::new(Vec::<u8>::new())), Rc::new(RefCell::new(None)));
    let (into, why) = (received.clone(), reason.clone());
    let id = event_loop.context().connect(
        setup.connector(server.address),
        Script::new(move |on, _| {
            match on {
                On::Message(input) => into.borrow_mut().extend(input.take_all()),
                On::Close(reason) => *why.borrow_mut() = Some(reason.kind()),
                _ => {}
            }
            Ok(())
        }),
    );
    let mut conn = event_loop.context().connection(id).unwrap();
    assert!(!conn.is_open());
    conn.send_owned(pattern(9, 32 * MIB));
    conn.shutdown();
    run_until(&mut event_loop, || reason.borrow().is_some());
    assert_eq!(reason.take(), Some(CloseKind::PeerClosed));
    assert!(received.take() == pattern(9, 32 * MIB));
}

fn a_close_while_dialling_still_flushes(setup: Setup) {
    let (sender, heard) = std::sync::mpsc::channel();
    let server = setup.serve(move |on, conn| match on {
        On::Message(input) => {
            sender.send(input.take_all().to_vec()).unwrap();
            Ok(())
        }
        other => echo(other, conn),
    });
    let (mut event_loop, log) = (event_loop(setup.0), Log::default());
    let id = event_loop.context().connect(setup.connector(server.address), logger(&log));
    let mut conn = event_loop.context().connection(id).unwrap();
    conn.send("postcard");
    conn.close();
    run_until(&mut event_loop, || !log.borrow().is_empty());
    assert_eq!(log.take(), ["Closed: closed by this side"]);
    assert_eq!((next(&heard), server.next_close()), (b"postcard".into(), CloseKind::PeerClosed));
}

fn a_name_is_looked_up(backend: Backend) {
    let (server, mut event_loop, log) =
        (Setup::plain(backend).serve(echo), event_loop(backend), Log::default());
    let id =
        event_loop.context().connect(format!("localhost:{}", server.address.port()), logger(&log));
    event_loop.context().connection(id).unwrap().send("!");
    run_until(&mut event_loop, || log.borrow().len() == 2);
    assert_eq!(log.take(), ["open", "!"]);
    assert_eq!(
        event_loop.context().connection(id).unwrap().peer_addr().as_inet(),
        Some(server.address)
    );
}

fn a_failed_connect_ends_in_on_close_alone(backend: Backend) {
    let ((_closed, refusing), (_full, silent)) = (bound(), unanswering());
    for (connector, text) in [
        (Connector::new(refusing), format!("{refusing}: Connection refused")),
        (Connector::new(silent).timeout(20 * MILLISECOND), format!("{silent}: timed out")),
        (Connector::new("no-port"), "a malformed address: expected HOST:PORT".into()),
        (Connector::new("unix:/no/such.sock"), "unix:/no/such.sock: No such file".into()),
    ] {
        let (mut event_loop, log) = (event_loop(backend), Log::default());
        event_loop.context().connect(connector, logger(&log));
        assert!(log.borrow().is_empty(), "no call runs a callback");
        run_until(&mut event_loop, || !log.borrow().is_empty());
        drop(event_loop);
        let log = log.take();
        assert!(
            log.len() == 1
                && log[0].starts_with(&format!("ConnectFailed: cannot connect to {text}")),
            "{log:?}"
        );
    }
}

fn each_reconnect_makes_a_new_handler(setup: Setup) {
    let server = setup.serve(|_, conn| {
        conn.send("hi");
        conn.close();
        Ok(())
    });
    let (mut event_loop, log) = (event_loop(setup.0), Log::default());
    let shared = log.clone();
    let factory = move || {
        shared.borrow_mut().push("new".into());
        logger(&shared)
    };
    let builder =
        TcpClient::builder(setup.connector(server.address)).reconnect(MILLISECOND, MILLISECOND);
    let _client = builder.start(event_loop.context(), factory);
    run_until(&mut event_loop, || log.borrow().len() >= 12);
    assert_eq!(
        log.borrow()[..12],
        ["new", "open", "hi", "PeerClosed: closed by the peer"].repeat(3)
    );
}

fn a_server_that_closes_at_once_is_not_hammered(backend: Backend) {
    let server = Setup::plain(backend).serve(|_, conn| {
        conn.close();
        Ok(())
    });
    let (mut event_loop, attempts) = (event_loop(backend), Rc::new(RefCell::new(Vec::new())));
    let times = attempts.clone();
    let factory = move || {
        times.borrow_mut().push(Instant::now());
        Script::new(echo)
    };
    let _client = TcpClient::builder(server.address)
        .reconnect(MILLISECOND, suite::PATIENCE)
        .start(event_loop.context(), factory);
    run_until(&mut event_loop, || attempts.borrow().len() == 9);
    for (doublings, pair) in attempts.borrow().windows(2).enumerate() {
        assert!(pair[1] - pair[0] >= MILLISECOND * (1 << doublings) / 2);
    }
}

#[test]
fn the_back_off_doubles_to_its_cap_with_jitter() {
    let (test, attempts) = (TestLoop::new(), Rc::new(RefCell::new(Vec::new())));
    let times = attempts.clone();
    let factory = move || {
        let times = times.clone();
        Script::new(move |_, conn| {
            times.borrow_mut().push(conn.context().now());
            Ok(())
        })
    };
    let second = Duration::from_secs(1);
    let _client = test.with(|cx| {
        TcpClient::builder("unix:/no/such.sock").reconnect(second, 8 * second).start(cx, factory)
    });
    test.advance(200 * second);
    let waits: Vec<_> = attempts.borrow().windows(2).map(|pair| pair[1] - pair[0]).collect();
    for (wait, delay) in waits.iter().zip([1, 2, 4].into_iter().chain([8; 50])) {
        assert!((delay * second / 2..=delay * second).contains(wait), "{waits:?}");
    }
    assert!(waits.len() > 20 && waits[3..].iter().any(|&wait| wait != waits[3]));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Resolving,
    Connecting,
    BackingOff,
    Connected,
    InItsOwnCallback,
}

fn a_dropped_client_makes_no_late_callback_and_no_redial(setup: Setup) {
    let (server, (_closed, refusing), (_full, silent)) =
        (setup.serve(echo), bound(), unanswering());
    for when in [
        When::Resolving,
        When::Connecting,
        When::BackingOff,
        When::Connected,
        When::InItsOwnCallback,
    ] {
        let connector = match when {
            When::Resolving => Connector::new(format!("localhost:{}", server.address.port())),
            When::Connecting => setup.connector(silent),
            When::BackingOff => setup.connector(refusing),
            When::Connected | When::InItsOwnCallback => setup.connector(server.address),
        };
        let (mut event_loop, log, slot) =
            (event_loop(setup.0), Log::default(), Rc::new(RefCell::new(None)));
        let (shared, own) = (log.clone(), slot.clone());
        let factory = move || {
            let (log, own) = (shared.clone(), own.clone());
            Script::new(move |on, conn| {
                log.borrow_mut().push(format!("{on:?}")[..4].into());
                if when == When::InItsOwnCallback {
                    conn.send("for the echo");
                    conn.notify(());
                    own.take();
                }
                Ok(())
            })
        };
        let client = TcpClient::builder(connector)
            .reconnect(MILLISECOND, MILLISECOND)
            .start(event_loop.context(), factory);
        *slot.borrow_mut() = Some(client);
        if !matches!(when, When::Resolving | When::Connecting) {
            run_until(&mut event_loop, || !log.borrow().is_empty());
        }
        if let Some(mut conn) =
            slot.take().and_then(|client| client.connection(event_loop.context()))
        {
            conn.notify(());
        }
        let (handle, start) = (event_loop.handle(), Instant::now());
        run_until(&mut event_loop, || {
            Stats::of(&handle).open() == 0 && start.elapsed() > 10 * MILLISECOND
        });
        let opened = matches!(when, When::Connected | When::InItsOwnCallback);
        assert_eq!(log.borrow().concat(), if opened { "OpenClos" } else { "Clos" }, "{when:?}");
        assert_eq!(Rc::strong_count(&log), 1, "{when:?}: the factory or a handler has leaked");
    }
}

fn a_full_unix_backlog_is_waited_for(backend: Backend) {
    let (dir, mut event_loop, log) =
        (tempfile::tempdir().unwrap(), event_loop(backend), Log::default());
    let path = dir.path().join("busy.sock");
    let acceptor = handbell::Acceptor::new(&*path).backlog(1);
    TcpServer::builder()
        .listen(acceptor, |_| Script::new(echo))
        .start(event_loop.context())
        .unwrap();
    (0..6).for_each(|_| _ = event_loop.context().connect(&*path, logger(&log)));
    run_until(&mut event_loop, || log.borrow().len() == 6);
    assert_eq!(log.take(), ["open"; 6]);
}

fn a_panic_in_the_factory_fails_one_attempt(backend: Backend) {
    let (server, mut event_loop, log) =
        (Setup::plain(backend).serve(echo), event_loop(backend), Log::default());
    let (shared, mut attempts) = (log.clone(), 0);
    let factory = move || {
        attempts += 1;
        if attempts < 3 {
            std::panic::resume_unwind(Box::new("cracked"));
        }
        logger(&shared)
    };
    let builder = TcpClient::builder(server.address).reconnect(MILLISECOND, MILLISECOND);
    let _client = builder.start(event_loop.context(), factory);
    run_until(&mut event_loop, || *log.borrow() == ["open"]);
    assert_eq!(Stats::of(&event_loop.handle()).panics(), 2);
}

fn what_is_dialled_as_the_loop_ends_gets_on_close(backend: Backend) {
    let ((_listener, address), mut event_loop, log) =
        (unanswering(), event_loop(backend), Log::default());
    let shared = log.clone();
    let dial = move |cx: &mut Context| _ = cx.connect(address, logger(&shared));
    let builder = TcpServer::builder().listen("127.0.0.1:0", |_| Script::new(echo));
    builder.on_stopped(dial.clone()).start(event_loop.context()).unwrap();
    let later = dial.clone();
    event_loop.context().connect(
        address,
        Script::new(move |_, conn| {
            conn.context().defer(later.clone());
            Ok(())
        }),
    );
    event_loop.context().quit();
    event_loop.run().unwrap();
    assert_eq!(log.borrow().len(), 2);
    dial(event_loop.context());
    drop(event_loop);
    assert_eq!(log.borrow().iter().filter(|line| line.starts_with("Shutdown")).count(), 3);
}

#[test]
fn a_host_and_a_port_are_never_a_path() {
    assert_eq!(Endpoint::from(("::1", 7)), "[::1]:7".into());
    assert_eq!(Endpoint::from(("localhost", 7)), "localhost:7".into());
    assert_ne!(Endpoint::from(("unix:/run/a", 7)), "unix:/run/a:7".into());
}

#[test]
fn the_test_kit_can_run_an_upstream() {
    let (test, log) = (TestLoop::new(), Log::default());
    test.with(|cx| {
        let upstream = TcpServer::builder().listen("127.0.0.1:0", |_| Script::new(echo)).start(cx);
        let id = cx.connect(upstream.unwrap().local_addr(), logger(&log));
        cx.connection(id).unwrap().send("ding");
    });
    suite::wait_until("the echo is back", || test.with(|_| *log.borrow() == ["open", "ding"]));
}

//! A handler reads a first line, dials the upstream that it names, and joins the two.

use std::net::SocketAddr;
use std::thread;

use handbell::prelude::*;
use handbell::{Backend, Connector};
use socket2::{Domain, Socket, Type};
use suite::{MIB, pattern, wait_until};

use suite::relay::*;
use suite::rig::*;

on_every_pairing!(input_behind_the_line_and_its_end_wait_for_the_upstream);
suite::on_every_backend!(
    the_client_can_be_answered_when_the_dial_fails,
    a_failed_dial_that_nobody_answers_resets_the_client,
    a_second_upstream_gets_all_that_was_meant_for_the_first,
    a_reset_during_the_dial_is_passed_on_behind_the_input,
);

/// What to do when no upstream can be reached.
#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    Answer,
    Nothing,
}

/// Joins `client` to the first of `upstreams` that can be reached, which is greeted first.
fn dial(
    client: &mut TcpConnection,
    mut upstreams: Vec<Connector>,
    on_failure: OnFailure,
) -> io::Result<()> {
    let (id, target) = (client.id(), upstreams.remove(0));
    let handler: Box<dyn Handler> = Box::new(Script::new(move |on, conn| {
        match on {
            On::Open => conn.send("hello "),
            On::Close(reason) if reason.kind() == CloseKind::ConnectFailed => {
                let Some(mut client) = conn.context().connection(id) else { return Ok(()) };
                if !upstreams.is_empty() {
                    dial(&mut client, upstreams.clone(), on_failure)?;
                } else if on_failure == OnFailure::Answer {
                    client.send("unreachable\n");
                    client.close();
                }
            }
            _ => {}
        }
        Ok(())
    }));
    let upstream = client.connect(target, handler);
    client.relay(upstream)
}

/// Its cap on input suits the line, and is far below what may come behind that.
fn router(setup: Setup, upstreams: Vec<Connector>, on_failure: OnFailure) -> Server {
    let limit = |server: handbell::ServerBuilder| server.limits(Limits::new().max_input(100));
    setup.serve_with(limit, move |on, conn| {
        if let On::Message(input) = on
            && input.take_line(100)?.is_some()
        {
            dial(conn, upstreams.clone(), on_failure)?;
        }
        Ok(())
    })
}

/// Upstreams that fail later and at once, and the socket that keeps others off the first one's port.
fn dead_upstreams() -> ([Connector; 2], Socket) {
    let holder = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    holder.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let refusing = holder.local_addr().unwrap().as_socket().unwrap();
    let missing = format!("unix:{}/none", tempfile::tempdir().unwrap().path().display());
    ([Connector::new(refusing), Connector::new(missing)], holder)
}

fn input_behind_the_line_and_its_end_wait_for_the_upstream(Sides(backend, [near, far]): Sides) {
    let upstream = Setup(backend, far).serve(echo);
    let target = Setup(backend, far).connector(upstream.address);
    let router = router(Setup(backend, near), vec![target], OnFailure::Nothing);
    for len in [0, 5, MIB] {
        let (mut client, body) = (router.connect(), pattern(1, len));
        let writer = client.clone();
        thread::scope(|scope| {
            scope.spawn(|| {
                writer.send([b"route\n", &body[..]].concat());
                writer.half_close();
            });
            client.expect("hello ");
            client.expect_last(&body);
        });
        assert_eq!(router.next_close(), CloseKind::PeerClosed);
    }
    wait_until("all are gone", || router.stats().open() == 0);
}

fn the_client_can_be_answered_when_the_dial_fails(backend: Backend) {
    let (dead, _holder) = dead_upstreams();
    for target in dead {
        let router = router(Setup::plain(backend), vec![target], OnFailure::Answer);
        let mut client = router.connect();
        client.send("route\nand more");
        client.expect_last("unreachable\n");
        client.half_close();
        assert_eq!(router.next_close(), CloseKind::Closed);
    }
}

fn a_failed_dial_that_nobody_answers_resets_the_client(backend: Backend) {
    let (dead, _holder) = dead_upstreams();
    for target in dead {
        let router = router(Setup::plain(backend), vec![target], OnFailure::Nothing);
        let mut client = router.connect();
        client.send("route\n");
        client.expect_reset();
        assert_eq!(router.next_close(), CloseKind::Aborted);
    }
}

fn a_second_upstream_gets_all_that_was_meant_for_the_first(backend: Backend) {
    let ((dead, _holder), upstream) = (dead_upstreams(), Setup::plain(backend).serve(echo));
    let targets = [&dead[..], &[Connector::new(upstream.address)]].concat();
    let router = router(Setup::plain(backend), targets, OnFailure::Answer);
    for body in [Vec::new(), pattern(2, 20_000)] {
        let (mut client, gate) = (router.connect(), hold(&router.thread.handle()));
        client.send([b"route\n", &body[..]].concat());
        client.half_close();
        drop(gate);
        client.expect("hello ");
        client.expect_last(&body);
    }
}

fn a_reset_during_the_dial_is_passed_on_behind_the_input(backend: Backend) {
    suite::needs!(LinuxSockets);
    let (received, log) = std::sync::mpsc::channel();
    let upstream = Setup(backend, Transport::Tls).serve(move |on, _| {
        if let On::Message(input) = on {
            _ = received.send(input.take_all().to_vec());
        }
        Ok(())
    });
    let target = Setup(backend, Transport::Tls).connector(upstream.address);
    let router = router(Setup::plain(backend), vec![target], OnFailure::Nothing);
    // The upstream's handshake cannot end before the client has gone.
    let (gate, (client, _)) = (hold(&upstream.thread.handle()), router.accept());
    client.send("route\nlast words");
    wait_until("it has dialled", || router.stats().open() == 2);
    client.reset();
    assert_eq!(router.next_close(), CloseKind::Reset);
    drop(gate);
    assert_eq!(upstream.next_close(), CloseKind::Reset);
    assert_eq!(Vec::from_iter(log.try_iter()).concat(), b"last words");
}
